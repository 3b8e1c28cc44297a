use super::*;
use crate::format::testing::read_all;
use crate::store::testing::Scratch;

fn csv(options: &str) -> Csv {
    let input: Input = toml::from_str(options).unwrap();
    let declared = input.columns.iter().map(|(name, data_type)| (name.clone(), data_type.parse().unwrap())).collect();
    Csv::new(&Format::Csv, &input, declared).unwrap()
}

/// The rows, or the error, which must be the same for several split sizes.
fn read(options: &str, body: &str) -> String {
    let scratch = Scratch::new();
    let file = scratch.write("t.csv", body);
    let results = [1 << 20, file.size / 3 + 1, file.size / 40 + 1].map(|size| {
        match read_all(&csv(options), &file, size, &scratch.store) {
            Ok(rows) => rows.iter().map(|row| row.join("|")).collect::<Vec<_>>().join("\n"),
            Err(error) => error.to_string().replace(&format!("{}/", scratch.folder), ""),
        }
    });
    assert!(results.iter().all(|result| *result == results[0]), "{results:?}");
    results[0].clone()
}

#[test]
fn every_split_size_gives_the_same_records() {
    let scratch = Scratch::new();
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let line_end = ["\n", "\r\n", "\r"][random.usize(..3)];
        let pieces = ["a", "é", ",", "\"", "\n", "\r\n", "x y"];
        let mut cell =
            || format!("v{}", (0..random.usize(..4)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>());
        let rows: Vec<Vec<String>> = (0..5).map(|_| vec![cell(), cell()]).collect();
        let quote = |cell: &String| {
            if cell.contains([',', '\n']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell.clone() }
        };
        let lines: Vec<String> = rows.iter().map(|row| row.iter().map(quote).collect::<Vec<_>>().join(",")).collect();
        let (options, top) = if seed % 3 == 0 {
            ("header = false", String::new())
        } else {
            ("", format!("a,\"b{line_end}b\"{line_end}"))
        };
        let body = format!("{}{top}{}", ["", "\u{feff}"][random.usize(..2)], lines.join(line_end));
        let file = scratch.write("t.csv", &body);
        for size in 1..=file.size {
            assert_eq!(
                read_all(&csv(options), &file, size, &scratch.store).unwrap(),
                rows,
                "{body:?} in splits of {size}"
            );
        }
    }
}

/// A file whose sample holds only plain rows, followed by `tail`.
fn past_the_sample(tail: &str) -> String {
    format!("n,s\n{}{tail}", "1,plain text of some length\n".repeat(12_000))
}

#[test]
fn a_quoted_line_break_past_the_sample_stays_in_its_field() {
    let scratch = Scratch::new();
    // Its lines read as good rows, then as bad ones, to a split that starts among them.
    for inner in ["2,row\n", "no comma\n"] {
        let value = inner.repeat(3000);
        let file = scratch.write("t.csv", past_the_sample(&format!("5,\"{value}\"\n6,last\n")));
        let rows = read_all(&csv(""), &file, 10_000, &scratch.store).unwrap();
        assert_eq!(rows.len(), 12_002);
        assert!(rows[12_000] == ["5", value.as_str()]);
    }
}

#[test]
fn a_later_row_widens_the_guess() {
    assert!(read("", &past_the_sample("2.5,x\n")).ends_with("1.0|plain text of some length\n2.5|x"));
    assert!(read("", &past_the_sample("007,x\n")).ends_with("1|plain text of some length\n007|x"));
}

#[test]
fn reads_files_as_people_save_them() {
    for body in
        ["a,b\n1,x\n2,\n", "\u{feff}a;b\r\n1;x\r\n\r\n2;", "\na\tb\n1\tx\n2\t\n", "\"a\",\"b\"\n\"1\",\"x\"\n 2 ,\n"]
    {
        assert_eq!(read("", body), "1|x\n2|NULL", "{body:?}");
    }
    assert_eq!(read("", "a,b\n\"\",5\" nail\n"), "|5\" nail");
    assert_eq!(read("null = 'NA'", "a,b\nNA,\"NA\"\n1,\n"), "NULL|NA\n1|");
    assert_eq!(read("skip_rows = 1", "Report\na,b\n1,2\n"), "1|2");
    assert_eq!(read("", ",b,\n1,x,\n   \n2,y,\n"), "1|x|NULL\n2|y|NULL");
    assert_eq!(read("quote = ''", "a,b\n\"x,y\n"), "\"x|y");
    assert_eq!(read("header = false\ncolumns = { id = 'Int32' }", "007,x\n"), "7|x");
}

#[test]
fn a_bad_row_names_its_place_and_the_remedy() {
    for (options, body, expected) in [
        ("", "a,b\n1,2\n3\n", "t.csv, line 3, byte 8: the row has 1 fields, but the first row has 2"),
        ("", "Report\na,b\n1,2\n", "set `skip_rows`"),
        ("", "a,b\n1,\"x\n2,y\n", "t.csv, line 2, byte 4: a quote is never closed"),
        ("", "a,b\n1,\"x\"y\n", "t.csv, line 2, byte 4: a quoted field has text after its closing quote"),
        ("", "a,b;c\n", "both ',' and ';' could separate the fields"),
        ("", "Report,,\na,b,c\n1,2,3\n", "has no name for column 2; if it is a title, set `skip_rows`"),
        ("", "1,x\n2,y\n", "could be data or a header"),
        (
            "columns = { a = 'Int64' }",
            "a,b\n1,2\nx,3\n",
            "t.csv, line 3, byte 8: `x` in column `a` is not a valid Int64",
        ),
        ("columns = { bb = 'Int64' }", "a,b\n", "unknown column `bb`; did you mean `b`?"),
        ("", &past_the_sample("1,2,3\n"), "t.csv, line 12002, byte 336004: the row has 3 fields"),
    ] {
        let error = read(options, body);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn random_bytes_give_one_result_at_any_split_size() {
    let scratch = Scratch::new();
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let body: Vec<u8> =
            (0..random.usize(..24)).map(|_| b"aaa1,,\"\"\n\n\r\xC3"[random.usize(..11 + seed as usize % 2)]).collect();
        let file = scratch.write("t.csv", &body);
        let results = [1, 3, 100].map(|size| read_all(&csv("header = true"), &file, size, &scratch.store).ok());
        assert!(
            results[0] == results[2] && results[1] == results[2],
            "{:?}: {results:?}",
            String::from_utf8_lossy(&body)
        );
    }
}
