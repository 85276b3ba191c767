//! An Azure Stream Analytics project as a job's file.
//!
//! The result has a section for each name that the query uses. Where the project has no input or output that fanwise
//! can stand for, it gets a local one and a note, so that the job can be tried at once.

mod inputs;
mod item;
mod outputs;
mod project;

use std::path::Path;

use anyhow::Result;
use fanwise_sql::limits::{LATE_DAYS, OUT_OF_ORDER_DAYS};
use fanwise_sql::{Functions, Plan, compile_with, same_name};
use serde_json::{Value, json};

use crate::{Conversion, toml_text};
use item::{Item, Role};
use project::Project;
pub(crate) use project::is_project;

const NAME_BYTES_MAX: usize = 64;

/// One section of the job's file, and what its user needs to know about it.
#[derive(Default)]
struct Section {
    settings: serde_json::Map<String, Value>,
    notes: Vec<String>,
}

impl Section {
    /// Leaves the key out if the value is null.
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.settings.insert(key.into(), value);
        }
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Sets `key` to a value that the project should have, or else to the section's name.
    fn require(&mut self, key: &str, value: Option<&str>, name: &str) {
        if value.is_none() {
            self.note(format!(
                "the project does not give its {key}, so check that"
            ));
        }
        self.set(key, value.unwrap_or(name));
    }

    /// Names a variable for the secret, which a job's file never holds.
    fn secret(&mut self, key: &str, name: &str, holds: &str) {
        let letters = name
            .to_uppercase()
            .replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        let variable = format!("JOB_{letters}");
        self.note(format!("set the server's variable {variable} to {holds}"));
        self.set(key, variable);
    }
}

impl Conversion {
    /// `kind` is `input`, `reference`, `function` or `output`.
    fn add(&mut self, kind: &str, name: &str, section: Section) {
        let header = format!("\n[{kind}s.{}]", toml_text::key(name));
        self.text += &toml_text::section(&header, &section.settings);
        self.notes.extend(
            section
                .notes
                .iter()
                .map(|it| format!("{kind} {name}: {it}")),
        );
    }
}

pub(crate) fn convert(path: &Path, text: &str) -> Result<Conversion> {
    let mut notes = Vec::new();
    let project = Project::read(path, text, &mut notes)?;
    let head = json!({ "name": job_name(&project.name), "query": project.query });
    let head = toml_text::section("", head.as_object().expect("it is an object"));
    let mut job = Conversion {
        text: head.trim_start().into(),
        notes,
    };
    let settings = project.items(Role::JobConfig).next();
    add_settings(&mut job, settings);
    let plan = compile_with(&project.query, &add_functions(&mut job, &project))
        .map_err(|error| {
            job.notes.push(format!(
                "the query needs a change at line {}: {}",
                error.line, error.message
            ))
        })
        .ok();
    let names = Names::of(&project, plan.as_ref());
    for name in &names.inputs {
        job.add(
            "input",
            name,
            inputs::stream(name, project.find(Role::Input, name)),
        );
    }
    for name in &names.references {
        job.add("reference", name, inputs::reference(name, &project));
    }
    let drops_rows = settings.is_some_and(|it| it.is("OutputErrorPolicy", "drop"));
    for name in &names.outputs {
        let mut section = outputs::output(name, project.find(Role::Output, name));
        section.set("on_error", drops_rows.then_some("drop"));
        job.add("output", name, section);
    }
    let sources = [&names.inputs[..], &names.references].concat();
    for (role, kind, used) in [
        (Role::Input, "input", &sources),
        (Role::Output, "output", &names.outputs),
    ] {
        let unused = project
            .items(role)
            .filter(|item| !used.iter().any(|it| same_name(it, &item.name)));
        job.notes.extend(
            unused.map(|it| format!("left out the {kind} {}: the query does not use it", it.name)),
        );
    }
    Ok(job)
}

/// The names that the job's file needs sections for.
struct Names {
    inputs: Vec<String>,
    references: Vec<String>,
    outputs: Vec<String>,
}

impl Names {
    /// Without a plan, they are all that the project defines.
    fn of(project: &Project, plan: Option<&Plan>) -> Self {
        let Some(plan) = plan else {
            let (references, inputs): (Vec<_>, _) = project
                .items(Role::Input)
                .partition(|it| it.is("Type", "referencedata"));
            let names = |items: Vec<&Item>| items.iter().map(|it| it.name.clone()).collect();
            let outputs = names(project.items(Role::Output).collect());
            return Self {
                inputs: names(inputs),
                references: names(references),
                outputs,
            };
        };
        Self {
            inputs: plan.inputs().iter().map(|it| it.name.clone()).collect(),
            references: plan.references().map(Into::into).collect(),
            outputs: plan.outputs().iter().map(|it| it.name.clone()).collect(),
        }
    }
}

fn job_name(project: &str) -> String {
    let words = project.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let mut name = Vec::from_iter(words.filter(|it| !it.is_empty())).join("-");
    name.truncate(NAME_BYTES_MAX);
    if name.is_empty() { "job".into() } else { name }
}

/// The time policy, which without `settings` is Azure's default.
fn add_settings(job: &mut Conversion, settings: Option<&Item>) {
    let mut time = Section::default();
    for (key, setting, default, days_max) in [
        ("late", "EventsLateArrivalMaxDelayInSeconds", 5, LATE_DAYS),
        (
            "out_of_order",
            "EventsOutOfOrderMaxDelayInSeconds",
            0,
            OUT_OF_ORDER_DAYS,
        ),
    ] {
        let seconds = settings
            .and_then(|it| it.number(setting))
            .unwrap_or(default);
        // -1 means for ever.
        match u64::try_from(seconds)
            .ok()
            .filter(|it| *it <= days_max * 86_400)
        {
            Some(seconds) => time.set(key, format!("{seconds}s")),
            None => {
                job.notes.push(format!(
                    "{setting} is {seconds}, and {key} may be at most {days_max} days"
                ));
                time.set(key, format!("{days_max}d"));
            }
        }
    }
    let drops = settings.is_some_and(|it| it.is("EventsOutOfOrderPolicy", "drop"));
    time.set("on_late", if drops { "drop" } else { "adjust" });
    job.text += &toml_text::section("\n[time]", &time.settings);
    for (setting, own) in [("CompatibilityLevel", "1.2"), ("DataLocale", "en-US")] {
        if let Some(other) = settings
            .and_then(|it| it.text(setting))
            .filter(|it| !it.eq_ignore_ascii_case(own))
        {
            job.notes
                .push(format!("left out {setting} {other}: fanwise follows {own}"));
        }
    }
}

fn add_functions(job: &mut Conversion, project: &Project) -> Functions {
    let mut functions = Functions::default();
    for Item { name, path, .. } in project.items(Role::Script) {
        let loaded = crate::read(path).and_then(|script| Ok(functions.insert(name, &script)?));
        match loaded {
            Ok(()) => {
                let mut section = Section::default();
                section.set("file", project.link(path));
                job.add("function", name, section);
            }
            Err(error) => job.notes.push(format!(
                "left out the function {name}: {}: {error}",
                path.display()
            )),
        }
    }
    let others = project.items(Role::OtherFunction);
    job.notes.extend(others.map(|it| {
        format!(
            "left out the function {}: fanwise runs only JavaScript",
            it.name
        )
    }));
    functions
}

/// A name for a topic, queue or folder.
fn plain_name(name: &str) -> String {
    name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', "-")
}
