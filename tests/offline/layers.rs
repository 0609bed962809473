//! The layout that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The modules of the manual's table, from top to bottom.
fn rows() -> Vec<Vec<&'static str>> {
    let section =
        include_str!("../../docs/architecture.md").split("## ").find(|part| part.starts_with("Modules")).unwrap();
    let cells = section.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').nth(1).unwrap());
    cells.map(|cell| cell.split('`').skip(1).step_by(2).collect()).collect()
}

/// The module, path and text of each source file.
fn sources() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files =
        walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file());
    let source = |path: std::path::PathBuf| {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        (name.split(['/', '.']).next().unwrap().to_owned(), name, std::fs::read_to_string(&path).unwrap())
    };
    files.map(source).filter(|(module, ..)| !["lib", "main", "fuzzing", "testing"].contains(&module.as_str())).collect()
}

fn is_test(path: &str) -> bool {
    path.ends_with("tests.rs") || path.contains("/model")
}

fn imports(text: &str) -> impl Iterator<Item = &str> {
    let paths = text.split("crate::").skip(1);
    let heads = paths.flat_map(|path| {
        path.strip_prefix('{').map_or(vec![path], |list| list.split('}').next().unwrap().split(", ").collect())
    });
    heads
        .map(|path| path.split(|character: char| !character.is_ascii_lowercase()).next().unwrap())
        .filter(|name| *name != "testing")
}

#[test]
fn imports_point_down_the_manuals_table() {
    let rows = rows();
    let row = |module: &str| {
        rows.iter().position(|row| row.contains(&module)).unwrap_or_else(|| panic!("{module} is not in the table"))
    };
    for (module, path, text) in sources() {
        for imported in imports(&text).filter(|imported| *imported != module) {
            assert!(row(imported) > row(&module), "{path} imports {imported}");
        }
    }
}

/// For each file or folder, those beside it that it imports. Tests may import anything.
fn imports_of_neighbours() -> BTreeMap<Vec<String>, BTreeSet<Vec<String>>> {
    let mut graph: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (_, path, text) in sources().iter().filter(|(_, path, _)| !is_test(path)) {
        let own: Vec<&str> = path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
        let code = text.split("mod tests {").next().unwrap();
        let starts = code.match_indices("crate::").chain(code.match_indices("use super::"));
        for statement in starts.map(|(at, _)| code[at..].trim_start_matches("use ").split([';', '(']).next().unwrap()) {
            let (head, list) = statement.split_once('{').unwrap_or((statement, ""));
            for name in list.trim_end_matches('}').split(',') {
                let mut target = own.clone();
                for part in head.split("::").chain(name.trim().split("::")).filter(|part| !part.is_empty()) {
                    match part {
                        "crate" => target.clear(),
                        "super" => _ = target.pop(),
                        _ => target.push(part),
                    }
                }
                if let Some(fork) = own.iter().zip(&target).position(|(one, other)| one != other) {
                    let unit = |path: &[&str]| path[..=fork].iter().map(ToString::to_string).collect::<Vec<_>>();
                    graph.entry(unit(&own)).or_default().insert(unit(&target));
                }
            }
        }
    }
    graph
}

#[test]
fn no_command_imports_another() {
    let graph = imports_of_neighbours();
    assert!(graph.contains_key(&["ops", "setup", "undo"].map(String::from)[..]), "the imports are read");
    assert_eq!(graph.iter().find(|(unit, _)| unit.len() == 2 && unit[0] == "ops"), None);
}

#[test]
fn no_circle_of_imports_crosses_a_folder() {
    let (graph, root) = (imports_of_neighbours(), Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    for (folder, imported) in graph.iter().filter(|(unit, _)| root.join(unit.join("/")).is_dir()) {
        let (mut reached, mut ahead) = (BTreeSet::new(), Vec::from_iter(imported));
        while let Some(unit) = ahead.pop() {
            assert_ne!(unit, folder, "it is reached again, through some of {reached:?}");
            if reached.insert(unit) {
                ahead.extend(graph.get(unit).into_iter().flatten());
            }
        }
    }
}

#[test]
fn no_advised_command_is_written_as_text() {
    let commands =
        "setup|audit|migrate|rehearse|prepare|retire|releases|login|grant|revoke|access|certs|history|ca|uninstall";
    let mut starts: Vec<String> = commands.split('|').map(|command| format!("tillerguard {command} -")).collect();
    starts.extend(["-", "get ", "delete ", "label ", "create ", "patch "].map(|word| format!("kubectl {word}")));
    let prints_for_the_user =
        |module: &str| ["ops", "steps", "survey", "store", "plan", "cluster", "release"].contains(&module);
    for (_, path, text) in sources().iter().filter(|(module, path, _)| prints_for_the_user(module) && !is_test(path)) {
        let mut code =
            text.lines().take_while(|line| *line != "mod tests {").filter(|line| !line.trim().starts_with("//"));
        assert_eq!(
            code.find(|line| starts.iter().any(|start| line.contains(start))),
            None,
            "{path}: use finding::Command"
        );
    }
}

#[test]
fn the_command_line_calls_neither_the_api_nor_the_signer() {
    for (_, path, text) in sources().iter().filter(|(module, ..)| module == "cli") {
        assert!(imports(text).all(|imported| imported != "signer"), "{path} imports the signer");
        let calls = [
            "cluster.get",
            "cluster.list",
            "cluster.create",
            "minor_version()",
            "apiserver_version",
            "Api::",
            "LedgerClient",
            "kinds::",
        ];
        assert_eq!(calls.iter().find(|call| text.contains(**call)), None, "{path}");
    }
}
