//! Gzip and Parquet. `testing/sdk/test_parquet.py` checks Parquet against DuckDB.

use crate::Folder;
use flate2::Compression;
use flate2::write::GzEncoder;
use std::io::Write;

const ALL: &str = "SELECT * FROM e";
const ROWS: &str = "{\"k\":1,\"v\":\"é\"}\n{\"k\":2,\"v\":null}\n";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn gzip_is_known_by_its_content_and_may_have_several_members() {
    let (first, second) = ROWS.split_at(10);
    for (name, content) in [
        ("e.jsonl.gz", [gzip(first), gzip(second)].concat()),
        ("E.CSV.GZ", gzip("\u{feff}k;v\r\n1;é\r\n2;\r\n")),
        ("e.json", gzip(ROWS)),
        ("unpacked.jsonl.gz", ROWS.into()),
    ] {
        assert_eq!(
            Folder::new()
                .with(name, content)
                .rows(ALL, &format!("--input @{name}")),
            ROWS,
            "{name}"
        );
    }
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    let packed = gzip(&ROWS.repeat(100));
    let folder = Folder::new()
        .with("e.jsonl.gz", &packed[..packed.len() - 4])
        .with("e.parquet", "PAR1 and no more");
    for (name, cause) in [
        ("e.jsonl.gz", "gzip data is damaged or cut short"),
        ("e.parquet", "Parquet"),
    ] {
        let error = folder
            .query(ALL, &format!("--input @{name} --skip-bad-lines"))
            .unwrap_err();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
}

#[test]
fn each_format_reads_back_as_it_was_written() {
    let folder = Folder::new().with("e.jsonl", ROWS);
    for (name, start) in [
        ("o.parquet", &b"PAR1"[..]),
        ("o.parquet.gz", b"\x1f\x8b"),
        ("o.csv.gz", b"\x1f\x8b"),
        ("o.gz", b"\x1f\x8b"),
    ] {
        folder.rows(ALL, &format!("--input @e.jsonl --output @{name}"));
        assert!(
            std::fs::read(folder.0.path().join(name))
                .unwrap()
                .starts_with(start),
            "{name}"
        );
        assert_eq!(
            folder.rows(ALL, &format!("--input @{name}")),
            ROWS,
            "{name}"
        );
    }
}

#[test]
fn the_last_row_can_add_a_column_or_widen_a_type_in_every_row_group() {
    let wide = Vec::from_iter((0..1500).map(|n| format!("\"c{n}\":0"))).join(",");
    let events = format!(
        "{{{wide}}}\n{}{{\"k\":0.5,\"late\":true}}",
        "{\"k\":1}\n".repeat(800)
    );
    let folder = Folder::new().with("e.jsonl", events);
    folder.rows(ALL, "--input @e.jsonl --output @o.parquet");
    let rows = folder.rows("SELECT k, late FROM e", "--input @o.parquet");
    let middle = "{\"k\":1.0,\"late\":null}\n".repeat(800);
    assert_eq!(
        rows,
        format!("{{\"k\":null,\"late\":null}}\n{middle}{{\"k\":0.5,\"late\":true}}\n")
    );
}

#[test]
fn a_name_that_promises_another_format_is_refused() {
    let folder = Folder::new().with("e.jsonl", ROWS).with("o.xlsx", "kept");
    let error = folder
        .query(ALL, "--input @e.jsonl --output @o.xlsx")
        .unwrap_err();
    assert!(error.contains("writes no .xlsx files"), "{error}");
    assert_eq!(folder.read("o.xlsx"), "kept");
}
