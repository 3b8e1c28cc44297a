use super::*;
use crate::memory::MIB;

fn read(settings: &[(&str, &str)]) -> Result<(Tuning, Vec<String>)> {
    let properties = merge(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    apply(&mut Job { properties, ..Job::default() })
}

#[test]
fn the_last_setting_wins_under_either_name() {
    let (tuning, notices) =
        read(&[("mapreduce.task.io.sort.mb", "7"), ("io.sort.mb", "3"), ("mine", "x"), ("io.sort.facter", "2")])
            .unwrap();
    assert_eq!(tuning, Tuning { map_buffer: Some(3 * MIB), ..Tuning::default() });
    assert_eq!(notices, ["the property io.sort.facter has no effect here; did you mean io.sort.factor?"]);
}

#[test]
fn refuses_bad_values_and_what_would_change_the_result() {
    for setting in [
        ("io.sort.mb", "0"),
        ("io.sort.mb", "1.5"),
        ("io.sort.spill.percent", "80"),
        ("io.sort.factor", "NaN"),
        ("mapred.output.compress", "yes"),
        ("mapred.map.output.compression.codec", "com.example.Codec"),
        ("mapred.max.map.failures.percent", "5"),
        ("textinputformat.record.delimiter", "|"),
    ] {
        assert_eq!(read(&[setting]).unwrap_err().exit_code(), 2, "{setting:?}");
    }
    assert!(!read(&[("fs.s3a.secret.key", "hush")]).unwrap_err().to_string().contains("hush"));
}

#[test]
fn the_shuffle_gets_the_nearest_codec() {
    let (tuning, notices) = read(&[(SHUFFLE_CODEC, "org.apache.hadoop.io.compress.SnappyCodec")]).unwrap();
    assert_eq!(tuning.shuffle_codec, Some(CompressionType::LZ4_FRAME));
    assert_eq!(notices, ["the shuffle cannot use snappy, so it uses lz4"]);
}

#[test]
fn the_type_of_compression_may_have_any_case_and_spaces_around_it() {
    let by_record = |text: &str| compresses_by_record(&merge([(COMPRESSION_TYPE.to_owned(), text.to_owned())]));
    assert_eq!(["RECORD", " record\n", "BLOCK"].map(by_record), [Some(true), Some(true), Some(false)]);
}

#[test]
fn no_name_is_in_the_table_twice() {
    let mut names: Vec<&str> = PROPERTIES.iter().flat_map(|property| property.names.iter().copied()).collect();
    names.sort_unstable();
    assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
}

fn page() -> String {
    let section = |title: &str, heading: &str, is_in: fn(&Effect) -> bool| {
        let row = |property: &Property| {
            let name = |name: &&str| format!("`{name}{}`", if name.ends_with('.') { "*" } else { "" });
            format!("| {} | {} |\n", property.names.iter().map(name).collect::<Vec<_>>().join("<br>"), property.note)
        };
        let rows: String = PROPERTIES.iter().filter(|property| is_in(&property.effect)).map(row).collect();
        format!("\n## {title}\n\n| Names | {heading} |\n|---|---|\n{rows}")
    };
    let top = "# Hadoop's properties\n\n<!-- Generated from src/properties/table.rs. -->\n\n\
        Set them with `-D name=value`, or under `[properties]` in a job file. Old names work as well as new ones.\n\
        Any other property of Hadoop's gets a line saying that it has no effect, and your own pass through.\n\
        Streaming programs get properties as variables, and Rust components through `Context::property`.\n";
    [
        top.to_owned(),
        section("Honoured", "Effect", |it| {
            matches!(it, Effect::Whole(..) | Effect::Fraction(_) | Effect::Flag(_) | Effect::Switch | Effect::Read)
        }),
        section("Honoured by `streaming`", "Effect", |it| matches!(it, Effect::Streaming(_))),
        section("Set for each attempt", "Value", |it| matches!(it, Effect::Fact)),
        section("With no meaning here", "Why", |it| matches!(it, Effect::Needless)),
        section("Refused", "What to do", |it| matches!(it, Effect::Refused(_))),
    ]
    .concat()
}

#[test]
fn the_docs_page_is_generated_from_the_table() {
    crate::schemas::check_generated("docs/properties.md", &page());
}
