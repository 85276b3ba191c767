//! A project's outputs.

use super::item::{Item, fold, member, text};
use super::{Section, plain_name};

pub(super) fn output(name: &str, item: Option<&Item>) -> Section {
    let mut section = Section::default();
    let Some(item) = item else {
        return local_files(name, "the project does not define it");
    };
    match &*fold(item.service()) {
        service if service.contains("postgres") => table(
            item,
            "postgres",
            "postgres.database.azure.com",
            &mut section,
        ),
        service if service.contains("synapse") => {
            table(item, "sqlserver", "sql.azuresynapse.net", &mut section)
        }
        "sqldatabase" => table(item, "sqlserver", "database.windows.net", &mut section),
        "documentdb" | "cosmosdb" => cosmos(item, &mut section),
        "tablestorage" => azure_table(item, &mut section),
        service if service.contains("blob") || service.contains("gen2") => {
            blobs(item, &mut section)
        }
        "servicebusqueue" => stream(item, "queue", "QueueName", &mut section),
        "servicebustopic" => stream(item, "topic", "TopicName", &mut section),
        "eventhub" | "eventhubs" => stream(item, "topic", "EventHubName", &mut section),
        service if service.contains("kafka") => stream(item, "topic", "Topic", &mut section),
        "azurefunction" | "azurefunctions" => {
            stream(item, "queue", "FunctionName", &mut section);
            section.note("declare a trigger on that queue to have the rows posted to a handler");
        }
        _ => {
            return local_files(
                name,
                &format!("fanwise does not write to {}", item.service()),
            );
        }
    }
    section
}

fn local_files(name: &str, why: &str) -> Section {
    let (mut section, path) = (Section::default(), plain_name(name));
    section.note(format!("{why}, so its rows go to files in outputs/{path}"));
    section.set("kind", "files");
    section.set("path", path);
    section
}

fn table(item: &Item, kind: &str, domain: &str, section: &mut Section) {
    section.set("kind", kind);
    section.secret("url_env", &item.name, &item.database_url(kind, domain));
    let table = item.text("Table").map(|it| it.replace(['[', ']'], ""));
    section.require("table", table.as_deref(), &item.name);
}

fn cosmos(item: &Item, section: &mut Section) {
    section.set("kind", "cosmos");
    let account = item.text("AccountId").unwrap_or("ACCOUNT");
    let form = format!("AccountEndpoint=https://{account}.documents.azure.com/;AccountKey=KEY");
    section.secret("url_env", &item.name, &form);
    section.require("database", item.text("Database"), &item.name);
    let container = item
        .text("ContainerName")
        .or(item.text("CollectionNamePattern"));
    section.require("container", container, &item.name);
    section.set("id", item.text("DocumentId"));
    if item.text("DocumentId").is_some() {
        section.note("a row replaces the whole document with its id, and is not merged into it");
    }
}

fn storage_account(item: &Item) -> String {
    let listed = item
        .get("StorageAccounts")
        .and_then(|it| text(it.get(0)?, "AccountName"));
    format!(
        "AccountName={};AccountKey=KEY",
        listed.or(item.text("AccountName")).unwrap_or("ACCOUNT")
    )
}

fn azure_table(item: &Item, section: &mut Section) {
    section.set("kind", "azure-table");
    section.secret("url_env", &item.name, &storage_account(item));
    section.require(
        "table",
        item.text("Table").or(item.text("TableName")),
        &item.name,
    );
    section.set("partition_key", item.text("PartitionKey"));
    section.set("row_key", item.text("RowKey"));
    if let columns @ [_, ..] = &item.list("ColumnsToRemove")[..] {
        section.note(format!(
            "left out ColumnsToRemove, so it also stores {}",
            columns.join(", ")
        ));
    }
}

fn blobs(item: &Item, section: &mut Section) {
    section.set("kind", "files");
    let pattern = item
        .text("PathPattern")
        .unwrap_or_default()
        .trim_matches('/');
    let fixed = pattern
        .split('/')
        .take_while(|it| !it.contains('{'))
        .filter(|it| !it.is_empty());
    let prefix = Vec::from_iter(fixed).join("/");
    let container = item
        .text("Container")
        .map_or_else(|| plain_name(&item.name), Into::into);
    let url = format!("az://{container}/{prefix}");
    let url = url.trim_end_matches('/');
    let spelled = pattern
        .replace("{date}", item.text("DateFormat").unwrap_or("yyyy/MM/dd"))
        .replace("{time}", item.text("TimeFormat").unwrap_or("HH"))
        .replace("{datetime:", "")
        .replace('}', "");
    if spelled != format!("{prefix}/yyyy/MM/dd/HH").trim_start_matches('/') {
        section.note(format!(
            "its files go to {url}/yyyy/MM/dd/HH, and not by the path pattern \"{pattern}\""
        ));
    }
    section.set("url", url);
    section.secret("credentials_env", &item.name, &storage_account(item));
    let given = item.serialization("Type").unwrap_or("Json");
    let (format, is_same) = match &*fold(given) {
        "json" => (
            "jsonl",
            item.serialization("Format")
                .is_none_or(|it| fold(it) != "array"),
        ),
        "csv" => ("csv", has_commas(item)),
        other => ("parquet", other == "parquet"),
    };
    section.set("format", format);
    if !is_same {
        section.note(match format {
            "jsonl" => "its files hold JSON Lines, and not an array".into(),
            "csv" => "its files have commas between their cells".into(),
            _ => format!("its files hold Parquet, and not {given}"),
        });
    }
    section.set(
        "every",
        item.seconds("MaximumTime").map(|it| format!("{it}s")),
    );
}

/// A tab or a blank as the delimiter must not be trimmed away.
fn has_commas(item: &Item) -> bool {
    let delimiter = item
        .get("Serialization")
        .and_then(|it| member(it, "FieldDelimiter"));
    delimiter.is_none_or(|it| it == ",")
}

/// `kind` is `topic` or `queue`, and `named_by` the setting that names it.
fn stream(item: &Item, kind: &str, named_by: &str, section: &mut Section) {
    let name = plain_name(item.text(named_by).unwrap_or(&item.name));
    section.note(format!(
        "fanwise does not write to {}, so each row is a JSON message in its own {kind} {name}; create that",
        item.service()
    ));
    section.set("kind", kind);
    section.set(kind, name);
    section.set(
        "group",
        item.text("PartitionKey")
            .filter(|it| fold(it) != "partitionid"),
    );
    section.set(
        "attributes",
        Some(item.list("PropertyColumns")).filter(|it| !it.is_empty()),
    );
    if item
        .get("SystemPropertyColumns")
        .and_then(|it| it.as_object())
        .is_some_and(|it| !it.is_empty())
    {
        section.note("left out SystemPropertyColumns");
    }
}
