//! Stream Analytics projects, as VS Code and Visual Studio save them.

use fanwise_convert::{Conversion, Options, convert};
use serde_json::{Value, json};

/// The first file is the project's. Gives the job as JSON, with `@` for the project's folder, and the notes.
fn converted(files: &[(&str, String)]) -> (Value, String) {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("\u{feff}{}", content.replace('\n', "\r\n"))).unwrap();
    }
    let options = Options {
        parameters: <_>::default(),
        stack_name: String::new(),
        account: String::new(),
        region: String::new(),
    };
    let Conversion { text, notes } = convert(&folder.path().join(files[0].0), &options).unwrap();
    let here = folder.path().to_str().unwrap();
    assert!(!text.contains("hunter2") && !notes.concat().contains("hunter2"));
    (
        toml::from_str(&text.replace(here, "@")).unwrap(),
        notes.join("\n").replace(here, "@"),
    )
}

fn end(name: &str, service: &str, properties: Value) -> String {
    json!({ "Name": name, "DataSourceType": service, "OtherProperties": null, "SomeProperties": properties }).to_string()
}

fn project(query: &str, more: &[(&'static str, String)]) -> (Value, String) {
    let listing =
        json!({ "name": "Toll booths (EU)", "startFile": "main.asaql", "configurations": [] });
    converted(
        &[
            &[
                ("asaproj.json", listing.to_string()),
                ("main.asaql", query.into()),
            ],
            more,
        ]
        .concat(),
    )
}

#[test]
fn a_visual_studio_project_gives_a_whole_job() {
    let listing = r#"<Project xmlns="http://schemas.microsoft.com/developer/msbuild/2003">
      <PropertyGroup><Name>Ignored</Name></PropertyGroup>
      <ItemGroup><Script Include="Script.asaql" /><Folder Include="In" /></ItemGroup>
      <ItemGroup>
        <Configure Include="in\CARS.json"><SubType>Input</SubType></Configure>
        <Content Include="Code\tidy.js" />
        <Configure Include="Code\tidy.js.json"><SubType>JSFunctionConfig</SubType></Configure>
        <Configure Include="Code\score.json"><SubType>CSharpFunction</SubType></Configure>
        <Configure Include="Settings.json"><SubType>JobConfig</SubType></Configure>
        <Configure Include="Outputs\Gone.json"><SubType>Output</SubType></Configure>
      </ItemGroup></Project>"#;
    let query = "SELECT UDF.tidy(c.plate) AS plate, '''' AS q, r.owner\nINTO [toll-db] FROM cars c TIMESTAMP BY at JOIN owners r ON c.plate = r.plate\n";
    let settings = json!({
        "EventsLateArrivalMaxDelayInSeconds": -1, "EventsOutOfOrderMaxDelayInSeconds": 7,
        "EventsOutOfOrderPolicy": "Drop", "OutputErrorPolicy": "Drop", "CompatibilityLevel": "1.0",
    });
    let owners = json!({ "Server": "db", "Database": "toll", "Password": "hunter2", "RefreshType": "Execute periodically", "RefreshRate": "1.00:05:00" });
    let (job, notes) = converted(&[
        ("Toll.asaproj", listing.into()),
        ("Script.asaql", query.into()),
        ("Settings.json", settings.to_string()),
        (
            "In/cars.json",
            end(
                "Cars",
                "Event Hub",
                json!({ "EventHubName": "entries", "SharedAccessPolicyKey": "hunter2" }),
            ),
        ),
        ("Inputs/owners.json", end("owners", "SQL Database", owners)),
        (
            "Inputs/owners.snapshot.sql",
            "SELECT plate, owner\nFROM dbo.owners".into(),
        ),
        (
            "Code/tidy.js",
            "function main(it) { return it.trim(); }".into(),
        ),
        (
            "Code/tidy.js.json",
            json!({ "Name": "tidy", "Type": "Scalar" }).to_string(),
        ),
        ("Code/score.json", json!({ "Name": "score" }).to_string()),
        (
            "Outputs/Output.json",
            end(
                "toll-db",
                "SQL Database",
                json!({ "Table": "[dbo].[tolls]" }),
            ),
        ),
        ("Outputs/spare.json", end("spare", "Power BI", json!({}))),
    ]);
    let expected = json!({
        "name": "Toll",
        "query": query,
        "time": { "late": "20d", "out_of_order": "7s", "on_late": "drop" },
        "functions": { "tidy": { "file": "@/Code/tidy.js" } },
        "inputs": { "cars": { "kafka": "entries", "url_env": "JOB_CARS" } },
        "references": { "owners": { "url_env": "JOB_OWNERS", "query": "SELECT plate, owner\nFROM dbo.owners", "refresh": "86700s" } },
        "outputs": { "toll-db": { "kind": "sqlserver", "url_env": "JOB_TOLL_DB", "table": "dbo.tolls", "on_error": "drop" } },
    });
    assert_eq!(job, expected);
    for note in [
        "left out @/Outputs/Gone.json",
        "late may be at most 20 days",
        "left out CompatibilityLevel 1.0",
        "left out the function score",
        "JOB_OWNERS to sqlserver://USER:PASSWORD@db.database.windows.net/toll",
        "left out the output spare",
    ] {
        assert!(notes.contains(note), "{note}: {notes}");
    }
}

#[test]
fn each_kind_of_output_has_its_counterpart() {
    let blobs = |pattern| json!({ "Container": "raw", "PathPattern": pattern, "StorageAccounts": [{ "AccountKey": "hunter2" }] });
    let files = json!({ "kind": "files", "url": "az://raw/a/b", "credentials_env": "JOB_O", "format": "jsonl" });
    #[rustfmt::skip]
    let cases = [
        ("Blob Storage", blobs("a/b/{date}/{time}"), files.clone(), "AccountName="),
        ("Data Lake Storage Gen2", blobs("a/b/y={datetime:yyyy}"), files, "not by the path pattern"),
        ("DocumentDB", json!({ "Database": "d", "CollectionNamePattern": "c", "DocumentId": "k" }),
            json!({ "kind": "cosmos", "url_env": "JOB_O", "database": "d", "container": "c", "id": "k" }), "not merged"),
        ("Table Storage", json!({ "Table": "t", "PartitionKey": "p", "RowKey": "r", "ColumnsToRemove": ["x"] }),
            json!({ "kind": "azure-table", "url_env": "JOB_O", "table": "t", "partition_key": "p", "row_key": "r" }), "also stores x"),
        ("Service Bus Topic", json!({ "TopicName": "a.b", "PropertyColumns": "x, y" }),
            json!({ "kind": "topic", "topic": "a-b", "attributes": ["x", "y"] }), "its own topic a-b"),
        ("Event Hub", json!({ "EventHubName": "h", "PartitionKey": "k" }), json!({ "kind": "topic", "topic": "h", "group": "k" }), "Event Hub"),
        ("Azure Function", json!({ "FunctionName": "f" }), json!({ "kind": "queue", "queue": "f" }), "trigger"),
        ("Power BI", json!({}), json!({ "kind": "files", "path": "o" }), "does not write to Power BI"),
    ];
    for (service, properties, expected, note) in cases {
        let (job, notes) = project(
            "SELECT * INTO o FROM i",
            &[("Outputs/o.json", end("o", service, properties))],
        );
        assert_eq!(
            (&job["name"], &job["outputs"]["o"]),
            (&json!("Toll-booths-EU"), &expected)
        );
        assert!(notes.contains(note), "{notes}");
        assert_eq!(
            notes.contains("path pattern"),
            note.contains("path pattern"),
            "{notes}"
        );
    }
}

#[test]
fn local_inputs_become_a_topic_and_a_file() {
    let local = json!({ "InputAlias": "limits", "Type": "Reference data", "FilePath": "..\\data\\limits.csv", "ScriptType": "InputMock" });
    let (job, notes) = project(
        "SELECT i.k FROM i JOIN limits l ON i.k = l.k",
        &[
            ("Inputs/Local_limits.json", local.to_string()),
            (
                "Inputs/sample.json",
                "{\"Name\":\"i\"}\n{\"Name\":\"j\"}".into(),
            ),
            ("data/limits.csv", "k\n1".into()),
        ],
    );
    assert_eq!(job["inputs"], json!({ "i": { "topic": "i" } }));
    assert_eq!(
        job["references"],
        json!({ "limits": { "file": "@/Inputs/../data/limits.csv" } })
    );
    assert_eq!(notes.lines().count(), 3, "{notes}");
}

#[test]
fn a_renamed_query_is_found_and_keeps_its_text() {
    let (listing, query) = (
        json!({ "startFile": "old.asaql" }),
        "SELECT\t'\\d' AS d FROM i\n",
    );
    let (job, notes) = converted(&[
        ("asaproj.json", listing.to_string()),
        ("new.asaql", query.into()),
    ]);
    assert_eq!(job["query"], query);
    assert!(notes.starts_with("old.asaql is missing"), "{notes}");
}

#[test]
fn a_query_that_does_not_compile_is_kept_with_all_that_the_project_defines() {
    let (job, notes) = project(
        "SELECT\nUDF.score(x) INTO o FROM i",
        &[("Inputs/i.json", end("i", "Blob Storage", json!({})))],
    );
    assert_eq!(job["inputs"], json!({ "i": { "topic": "i" } }));
    assert!(
        notes.starts_with("the query needs a change at line 2"),
        "{notes}"
    );
}
