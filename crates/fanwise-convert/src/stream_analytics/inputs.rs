//! A project's streams and reference data.

use super::item::{Item, Role, fold};
use super::project::Project;
use super::{Section, plain_name};

pub(super) fn stream(name: &str, item: Option<&Item>) -> Section {
    let mut section = Section::default();
    let mut read_topic = |why: &str| {
        let topic = plain_name(name);
        section.note(format!(
            "{why}, so it reads the topic {topic}; `fanwise job run` can give it files instead"
        ));
        section.set("topic", topic);
    };
    let Some(item) = item else {
        read_topic("the project has no live input of this name");
        return section;
    };
    match &*fold(item.service()) {
        "eventhub" | "eventhubs" => {
            section.require("kafka", item.text("EventHubName"), name);
            let namespace = item.text("ServiceBusNamespace").unwrap_or("of the hub");
            section.secret(
                "url_env",
                name,
                &format!("a connection string of the Event Hubs namespace {namespace}"),
            );
        }
        "iothub" => {
            section.set("kafka", item.text("IotHubNamespace").unwrap_or(name));
            section.note("fanwise reads through Kafka, so route the IoT hub's messages to an event hub, and give that one's name as kafka");
            section.secret("url_env", name, "that event hub's connection string");
        }
        service if service.contains("kafka") => {
            section.require("kafka", item.text("Topic").or(item.text("TopicName")), name);
            let servers = item.text("BootstrapServers").unwrap_or("HOST:PORT");
            section.secret("url_env", name, &format!("kafka://USER:PASSWORD@{servers}"));
        }
        _ => read_topic(&format!("a job cannot follow {}", item.service())),
    }
    if let Some(format) = item.serialization("Type").filter(|it| fold(it) != "json") {
        section.note(format!(
            "its events are {format}, and a live job reads only JSON or text"
        ));
    }
    // Visual Studio writes it with three s.
    let compression = item
        .text("CompressionType")
        .or(item.text("CompresssionType"));
    if let Some(compression) = compression.filter(|it| fold(it) != "none") {
        section.note(format!(
            "its events are in {compression}, and a live job does not decompress them"
        ));
    }
    section
}

pub(super) fn reference(name: &str, project: &Project) -> Section {
    let (mut section, item) = (Section::default(), project.find(Role::Input, name));
    if let Some(item) = item.filter(|it| fold(it.service()).contains("sql")) {
        return from_database(item, project);
    }
    let local = project.find(Role::LocalInput, name);
    let sample = local.and_then(|it| project.file_of(it, it.text("FilePath")?));
    let is_csv = item
        .and_then(|it| it.serialization("Type"))
        .is_some_and(|it| fold(it) == "csv");
    let file = match &sample {
        Some(sample) => project.link(sample),
        None => format!(
            "{}.{}",
            plain_name(name),
            if is_csv { "csv" } else { "json" }
        ),
    };
    match item {
        Some(item) => {
            let blob = [item.text("Container"), item.text("PathPattern")]
                .map(|it| it.unwrap_or("…"))
                .join("/");
            section.note(format!(
                "a job does not read {}, so save {blob} as {file}, and apply the job again whenever it changes",
                item.service()
            ));
        }
        None if sample.is_some() => {
            section.note(format!("the project has only the local file {file} for it"))
        }
        None => section.note(format!(
            "the project does not define it, so save its rows as {file}"
        )),
    }
    section.set("file", file);
    section
}

fn from_database(item: &Item, project: &Project) -> Section {
    let mut section = Section::default();
    section.secret(
        "url_env",
        &item.name,
        &item.database_url("sqlserver", "database.windows.net"),
    );
    let usual = format!("{}.snapshot.sql", item.name);
    let file = project.file_of(item, item.text("FullSnapshotPath").unwrap_or(&usual));
    let stored = file.and_then(|it| crate::read(&it).ok());
    let query = item
        .text("FullSnapshotQuery")
        .or(stored.as_deref())
        .map(|it| it.trim().replace("\r\n", "\n"));
    let query = query.unwrap_or_else(|| {
        section.note("its snapshot query was not found, so check query");
        format!("SELECT * FROM {}", item.text("Table").unwrap_or(&item.name))
    });
    if query.to_lowercase().contains("@snapshottime") {
        section.note("fanwise does not set @snapshotTime, so make the query read the present rows");
    }
    section.set("query", query);
    let kind = fold(item.text("RefreshType").unwrap_or_default());
    let refresh = item
        .seconds("RefreshRate")
        .filter(|_| kind != "static" && !kind.contains("once"));
    section.set("refresh", refresh.map(|it| format!("{it}s")));
    if kind.contains("delta") {
        section.note("left out its delta query: each refresh reads all rows");
    }
    section
}
