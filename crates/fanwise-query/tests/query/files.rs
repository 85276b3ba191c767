//! Files as people save them give the clean file's rows, or a message with the cause.

use crate::Folder;

const QUERY: &str = "SELECT DAY(System.Timestamp()) AS day, city, price FROM e TIMESTAMP BY time";
const ROWS: &str = "{\"day\":14,\"city\":\"Zürich\",\"price\":1234.5}\n{\"day\":15,\"city\":\"Paris, FR\",\"price\":-2.25}\n";
const CSV: &str =
    "time,city,price\n2026-03-14T09:00:00,Zürich,1234.5\n2026-03-15T09:00:00,\"Paris, FR\",-2.25\n";
const FIRST: &str =
    r#"{"time":"2026-03-14T09:00:00","city":"Zürich","price":1234.5,"note":"]}\"\\"}"#;
const SECOND: &str = r#"{"TIME":"2026-03-15 09:00","city":"Paris, FR","price":-2.25}"#;

fn read(name: &str, content: impl AsRef<[u8]>, options: &str) -> Result<String, String> {
    Folder::new()
        .with(name, content)
        .query(QUERY, &format!("--input e=@{name} {options}"))
        .map(|(rows, _)| rows)
}

#[test]
fn every_way_of_saving_gives_the_same_rows() {
    let semicolons =
        "Time;City;Price\n14.03.2026 09:00;Zürich;1.234,5\n15.03.2026 09:00;Paris, FR;-2,25\n";
    let forms = [
        CSV.to_owned(),
        semicolons.to_owned(),
        format!("sep=;\n{semicolons}"),
        format!("Prices, March\n\n{semicolons};;\n"),
        format!("Prices,,\nExported,2026-04-01,\n,,\n{CSV}\n\n"),
        format!("{CSV}time,city,price\n"),
        ",time,city,price,\n0,3/14/2026 9:00 AM, Zürich ,\"1,234.5\",\n1,3/15/2026 9:00 AM,\"Paris, FR\",(2.25),\n".into(),
        "time\tcity\tprice\n14 Mar 2026\tZürich\t1.2345E+3\n15 Mar 2026\tParis, FR\t2.25-".into(),
        format!("{FIRST}\n{SECOND}"),
        format!("\n \n{FIRST}\n\n{SECOND}\n\n"),
        format!("[{FIRST},{SECOND}]"),
        format!("[{FIRST}]\n[\n  {SECOND}\n]\n"),
        format!("{FIRST}\n{SECOND}\n").replace('{', "{\n  ").replace(",\"", ",\n  \""),
    ];
    for form in forms {
        let utf16: Vec<u8> = format!("\u{feff}{form}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let windows = format!("\u{feff}{}", form.replace('\n', "\r\n"));
        for bytes in [
            form.as_bytes(),
            windows.as_bytes(),
            form.replace('\n', "\r").as_bytes(),
            &utf16,
        ] {
            assert_eq!(
                read("data", bytes, "").as_deref(),
                Ok(ROWS),
                "{:?}",
                String::from_utf8_lossy(bytes)
            );
        }
    }
}

#[test]
fn an_unusable_file_is_named_with_its_line_and_cause() {
    let cases = [
        (
            "e.jsonl",
            format!("{FIRST}\r\n\r\n{{\"time\":\r\n"),
            "line 3: invalid JSON",
        ),
        (
            "e.json",
            format!("[\n{FIRST},\n7,\n{SECOND}]"),
            "line 3: invalid JSON: expected an object",
        ),
        (
            "e.json",
            format!("[\n{FIRST},\n"),
            "line 3: the file ends before",
        ),
        (
            "e.csv",
            format!("{CSV}\n2026-03-16,Oslo\n").replace('\n', "\r\n"),
            "line 5: the row has 2 cells, but the header names 3",
        ),
        (
            "e.csv",
            format!("{CSV}2026-03-16,Oslo,\"1\n2026-03-17,Rome,2\n"),
            "line 4: a quote is opened and never closed",
        ),
        (
            "e.csv",
            format!("{CSV}2026-03-16,\"Oslo,1\n2026-03-17,Rome,2\n2026-03-18,\"Bern\",3\n"),
            "line 4: a quote is left open, and its row runs on to line 6",
        ),
        (
            "e.csv",
            format!("{CSV}04/05/2026,Oslo,1\n"),
            "line 4: TIMESTAMP BY: \"04/05/2026\" could have the day or the month first",
        ),
        (
            "e.csv",
            "time;price\n2026-03-14;1.234\n".into(),
            "line 2: 1.234 could be 1.234 or 1234; give --decimal",
        ),
        (
            "e.csv",
            "2026-03-14,Oslo,1\n2026-03-15,Rome,2\n".into(),
            "line 1: expected a CSV header row",
        ),
        (
            "e.csv",
            "time,Time\n".into(),
            "line 1: two columns are named \"Time\"",
        ),
    ];
    for (name, content, expected) in cases {
        let error = read(name, content, "").unwrap_err();
        assert!(error.starts_with(&format!("{name}, {expected}")), "{error}");
    }
    assert!(
        read("e.csv", b"time,city\n2026-03-14,Z\xfcrich\n", "")
            .unwrap_err()
            .contains("line 2: the text is not UTF-8")
    );
    assert!(
        read("e.csv", "time;price\n2026-03-14;1.234\n", "--decimal comma")
            .unwrap()
            .contains(":1234}")
    );
}

#[test]
fn cells_that_only_look_like_numbers_stay_text() {
    let folder = Folder::new().with(
        "e.csv",
        "a,b,c,d,e,f,g\n007,12e3,10.100.200.250,99999999999999999999,+4420,(555),TRUE\n",
    );
    let expected = r#"{"a":"007","b":"12e3","c":"10.100.200.250","d":"99999999999999999999","e":"+4420","f":"(555)","g":true}"#;
    assert_eq!(
        folder.rows("SELECT * FROM e", "--input @e.csv").trim(),
        expected
    );
}

#[test]
fn a_column_declared_as_a_string_keeps_its_spelling() {
    let folder = Folder::new()
        .with("e.csv", "V,n\n1.10,1.10\nTRUE,2\n,3\n")
        .with("r.csv", "v,code\n1.10,2.50\n1.1,3\n");
    let query =
        "CREATE TABLE e (v nvarchar(max)); CREATE TABLE r (v nvarchar(max), code nvarchar(max));
        SELECT e.v, e.n, r.code FROM e LEFT JOIN r ON e.v = r.v";
    let rows = folder.rows(query, "--input @e.csv --reference @r.csv");
    let expected = [
        r#"{"v":"1.10","n":1.1,"code":"2.50"}"#,
        r#"{"v":"TRUE","n":2,"code":null}"#,
        r#"{"v":null,"n":3,"code":null}"#,
    ];
    assert_eq!(rows.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn numbers_and_dates_in_strings_are_understood_or_named() {
    let events = r#"{"t":"2026-03-14","id":"7","n":"9","d":"15.02.2026"}
        {"t":"2026-03-14","id":"7","n":"100","d":"14.03.2026"}
        {"t":"2026-03-14","id":"7","n":"2","d":"16.01.2026"}"#;
    let folder = Folder::new()
        .with("e.jsonl", events)
        .with("r.csv", "id,least\n7,3\n")
        .with(
            "bad.csv",
            "t,id,n,d\n2026-03-14,7,4,\n2026-03-14,7,$1234.5,\n",
        )
        .with("us.csv", "t,id,n,d\n2026-03-14,7,4,4/3/2026\n");
    let query = "SELECT MAX(e.n) AS n, MIN(e.d) AS d FROM e TIMESTAMP BY t JOIN r ON e.id = r.id
        WHERE e.n > r.least GROUP BY Tumbling(day, 1)";
    let run = |file| folder.query(query, &format!("--input @{file} --reference @r.csv"));
    assert_eq!(
        run("e.jsonl").unwrap().0,
        "{\"n\":\"100\",\"d\":\"15.02.2026\"}\n"
    );
    for (file, cause) in [
        ("bad.csv", "line 3: \"$1234.5\" is not a number"),
        (
            "us.csv",
            "line 2: \"4/3/2026\" could have the day or the month first",
        ),
    ] {
        let error = run(file).unwrap_err();
        assert!(error.starts_with(&format!("{file}, {cause}")), "{error}");
    }
}

#[test]
fn events_may_span_reads_but_not_pass_the_limit() {
    let event = |length: usize| format!("{{\"x\":\"{}\"}}\n", "y".repeat(length));
    let folder = Folder::new().with(
        "e.jsonl",
        [event(200_000), event(17 << 20), event(3)].concat(),
    );
    let (rows, log) = folder
        .query(
            "SELECT LEFT(x, 4) FROM e",
            "--input @e.jsonl --skip-bad-lines",
        )
        .unwrap();
    assert_eq!(rows, "{\"left\":\"yyyy\"}\n{\"left\":\"yyy\"}\n");
    assert!(
        log.starts_with("skipped e.jsonl, line 2: the event is longer than 16 MiB"),
        "{log}"
    );
}

#[test]
fn mutated_files_never_panic() {
    const BYTES: &[u8] = b"{}[]\",;:\\\r\n\t .-0e\xff";
    let seeds = [
        CSV.to_owned(),
        format!("[{FIRST},\n{SECOND}]"),
        format!("{FIRST}\n{SECOND}\n"),
    ];
    let (mut rng, mut usable) = (fastrand::Rng::with_seed(1), 0);
    for seed in seeds.iter().cycle().take(600) {
        let mut bytes = seed.as_bytes().to_vec();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = BYTES[rng.usize(..BYTES.len())];
        }
        bytes.truncate(rng.usize(..3 * bytes.len()));
        usable += usize::from(read("data", bytes, "--skip-bad-lines --on-late drop").is_ok());
    }
    assert!(usable > 200);
}
