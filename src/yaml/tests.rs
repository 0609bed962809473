use proptest::prelude::*;
use serde_json::{Value, json};

use super::{YamlReader, documents, write};
use crate::json::lean::FieldMask;
use crate::testing::seeded;

fn read(text: &str) -> Value {
    YamlReader::default().read(text).unwrap()
}

fn fault(text: &str) -> String {
    format!("{:#}", YamlReader::default().read(text).unwrap_err())
}

#[test]
fn types_scalars_as_yaml_1_1() {
    assert_eq!(
        read("[y, No, ON, off, yEs, 'yes', ~, Null]"),
        json!([true, false, true, false, "yEs", "yes", null, null])
    );
    assert_eq!(read("[0755, 0x1F, 1_000, -0b11, 0o17, +3, 089, 0, -0]"), json!([493, 31, 1000, -3, 15, 3, 89, 0, 0]));
    assert_eq!(read("[1.10, 1e3, .5, 2., -1.5E-2]"), json!([1.1, 1000, 0.5, 2, -0.015]));
    let strings = json!(["2019-01-02", "1:30", "1.2.3", "0x", "1e999", "-inf", "+", "0x+1", "._5", "500m"]);
    assert_eq!(read("[2019-01-02, 1:30, 1.2.3, 0x, 1e999, -inf, +, 0x+1, ._5, 500m]"), strings);
    assert_eq!(read("[!!str 1, !!int '2', !!binary aGk=, !own 3]"), json!(["1", 2, "hi", "3"]));
}

#[test]
fn makes_keys_text_and_lets_the_last_win() {
    assert_eq!(read("on: a\n010: b\n'on': c\nk: 1\nk: 2"), json!({"true": "a", "8": "b", "on": "c", "k": 2}));
}

#[test]
fn merges_over_earlier_keys_and_under_later_ones() {
    let read = read(
        "a: &a {p: 1, q: 1}\nb: &b {p: 2, r: 2}\nc: {q: 0, <<: [*a, *b], r: 3}\nd: {'<<': *a}\ne: {!!merge <<: *a}",
    );
    assert_eq!(read["c"], json!({"p": 1, "q": 1, "r": 3}));
    assert_eq!(read["e"], read["a"]);
    assert_eq!(read["d"], json!({"<<": {"p": 1, "q": 1}}));
}

#[test]
fn reads_the_first_document_however_it_was_saved() {
    assert_eq!(read("\u{feff}# note\r\n---\r\na: |\r\n  b\r\n---\r\nc: [\r\n"), json!({"a": "b\n"}));
    assert_eq!(read("a: |\n  b"), json!({"a": "b"}));
    assert_eq!(read("# nothing\n"), Value::Null);
}

#[test]
fn takes_a_comment_with_no_space_before_it_where_helm_does() {
    let text = "é: \"x\"# note\nb: 'y'#\nc: [1]#\nd: {e: 2,#\n}#\nf: |# note\n  g#h\ni: j#k\n";
    assert_eq!(read(text), json!({"é": "x", "b": "y", "c": [1], "d": {"e": 2}, "f": "g#h\n", "i": "j#k"}));
    let countless = format!("#{}\n{}", "-".repeat(1 << 20), "- ''#\n".repeat(100_000));
    assert!(fault(&countless).contains("comments must be separated"));
}

#[test]
fn names_the_line_of_a_fault_without_quoting_it() {
    let fault = fault("a: 1\npassword: hunter2: x\n");
    assert!(fault.starts_with("line 2: ") && !fault.contains("hunter2"), "{fault}");
}

#[test]
fn refuses_aliases_that_multiply_or_nest_without_end() {
    let chain = |item: &dyn Fn(usize) -> String| (1..200).fold("a0: &a0 x\n".to_owned(), |text, n| text + &item(n));
    assert!(fault(&chain(&|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1))).contains("64 MiB"));
    assert!(fault(&chain(&|n| format!("a{n}: &a{n} [*a{}]\n", n - 1))).contains("100 levels"));
    assert!(fault("&a [*a]").contains("its own anchor"));
}

fn file(text: &str, mask: &FieldMask) -> Result<Vec<(u64, Value)>, String> {
    let read = documents(text, mask).map_err(|fault| format!("{fault:#}"))?;
    Ok(read.into_iter().map(|(line, document)| (line, document.into())).collect())
}

static ONLY_A: FieldMask = FieldMask::Only(&[("a", &FieldMask::All)]);

#[test]
fn a_file_gives_each_document_with_its_line_and_aliases_reach_into_what_is_left_out() {
    let text = "---\n# note\nb: &b {c: 1}\na: *b\nd: 2\n---\n---\nb: &b {a: 3}\n<<: *b\n";
    assert_eq!(file(text, &ONLY_A), Ok(vec![(3, json!({"a": {"c": 1}})), (8, json!({"a": 3}))]));
}

#[test]
fn text_after_a_documents_value_is_a_fault_of_that_document() {
    let fault = file("a: 1\n---\n'b'\n'c'\n", &FieldMask::All).unwrap_err();
    assert!(fault.starts_with("document 2, line 4"), "{fault}");
}

#[test]
fn a_file_may_not_repeat_a_key_even_where_it_is_left_out() {
    let fault = file("a: 1\n---\nb:\n  k: 1\n  a: {k: 1}\n  k: 2\n", &ONLY_A).unwrap_err();
    assert!(fault.starts_with("document 2, line 6") && fault.contains("key k is on line 4"), "{fault}");
    assert_eq!(file("b: &b {a: 1}\n<<: *b\na: 2", &FieldMask::All).unwrap()[0].1["a"], 2);
}

#[test]
fn writes_blocks_and_quotes_what_another_reader_could_mistake() {
    let value = json!({"on": ["no", "0755", "1:30", "nginx:1.2", {"a": [], "b": [[1.5]]}], "<<": "a\n\u{85}"});
    let text = "\"on\":\n  - \"no\"\n  - \"0755\"\n  - \"1:30\"\n  - nginx:1.2\n  - a: []\n    b:\n      - - 1.5\n";
    assert_eq!(write(&value), format!("{text}\"<<\": \"a\\n\\u0085\"\n"));
}

fn any_value() -> impl Strategy<Value = Value> {
    let text = || prop_oneof![any::<String>(), "[-:#a1 \n\t'\"\\\\.]{0,6}", "y|No|null|~|<<|0x1|1e3|---", "k{1100}"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<i32>().prop_map(|whole| Value::from(f64::from(whole) + 0.25)),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn reads_back_what_it_writes(value in any_value()) {
        prop_assert_eq!(read(&write(&value)), value);
    }

    #[test]
    fn leaving_fields_out_hides_no_fault_and_changes_no_other_field(
        text in "((a|b|<<): (1|&x |\\*x|\\{a: 1\\}|\\[|~: |\n  |\n- ){0,3}\n){0,4}",
    ) {
        let field = |mask| file(&text, mask).map(|all| all.into_iter().map(|(_, found)| found["a"].clone()).collect::<Vec<_>>());
        prop_assert_eq!(field(&ONLY_A), field(&FieldMask::All));
    }

    #[test]
    fn whatever_it_reads_survives_writing(text in "([-:?,&*!|>#'\"\\[\\]{} \n]|a|<<|0x|1|é|: |\n  ){0,24}") {
        if let Ok(value) = YamlReader::default().read(&text) {
            prop_assert_eq!(read(&write(&value)), value);
        }
    }
}
