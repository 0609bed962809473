//! The layout that `docs/architecture.md` describes.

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

#[test]
fn no_advised_command_is_written_as_text() {
    let commands = "setup|audit|migrate|rehearse|prepare|retire|releases|login|grant|revoke|access|certs|history|ca";
    let mut starts: Vec<String> = commands.split('|').map(|command| format!("tillerguard {command} -")).collect();
    starts.extend(["-", "get ", "delete ", "label ", "create ", "patch "].map(|word| format!("kubectl {word}")));
    let prints_for_the_user =
        |module: &str| ["ops", "steps", "survey", "store", "plan", "cluster", "release"].contains(&module);
    for (_, path, text) in
        sources().iter().filter(|(module, path, _)| prints_for_the_user(module) && !path.ends_with("tests.rs"))
    {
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
