//! One of a project's JSON files. The tools have changed their spelling over the years, so names match loosely.

use std::path::PathBuf;

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    JobConfig,
    Input,
    /// A file that stands for an input when the query runs on the author's machine.
    LocalInput,
    Output,
    /// A function in JavaScript. Its path is that of the script.
    Script,
    OtherFunction,
}

impl Role {
    /// From a file's `ScriptType`, the project's `subType` for it, or its folder.
    pub fn named(name: &str) -> Option<Self> {
        Some(match &*fold(name) {
            "jobconfig" => Self::JobConfig,
            "input" | "inputs" => Self::Input,
            "inputmock" => Self::LocalInput,
            "output" | "outputs" => Self::Output,
            other if other.starts_with("jsfunction") => Self::Script,
            other if other.contains("function") => Self::OtherFunction,
            _ => return None,
        })
    }
}

pub(super) struct Item {
    pub role: Role,
    pub name: String,
    pub path: PathBuf,
    pub json: Value,
}

/// Letters and digits in lower case, so that `Event Hub` is `EventHub`.
pub(super) fn fold(text: &str) -> String {
    text.to_lowercase()
        .replace(|it: char| !it.is_alphanumeric(), "")
}

/// A member that is not null.
pub(super) fn member<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let mut members = object.as_object()?.iter();
    members
        .find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null())
        .map(|(_, value)| value)
}

/// A member that is text, and not blank.
pub(super) fn text<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    member(object, name)?
        .as_str()
        .map(str::trim)
        .filter(|it| !it.is_empty())
}

impl Item {
    /// The file, and then the members that describe its service, such as `EventHubProperties`.
    fn scopes(&self) -> impl Iterator<Item = &Value> {
        let members = self.json.as_object().into_iter().flatten();
        let services =
            members.filter(|(key, _)| key.ends_with("Properties") || key.ends_with("Info"));
        [&self.json]
            .into_iter()
            .chain(services.map(|(_, value)| value))
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.scopes().find_map(|it| member(it, name))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.scopes().find_map(|it| text(it, name))
    }

    /// `folded` is as [`fold`] gives it.
    pub fn is(&self, name: &str, folded: &str) -> bool {
        self.text(name).is_some_and(|it| fold(it) == folded)
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.get(name)?
            .as_i64()
            .or_else(|| self.text(name)?.parse().ok())
    }

    /// From an array, or from text with commas.
    pub fn list(&self, name: &str) -> Vec<&str> {
        let items = match self.get(name) {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            _ => Vec::from_iter(self.text(name).unwrap_or_default().split(',')),
        };
        items
            .into_iter()
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .collect()
    }

    /// From `[days.]hours:minutes:seconds`. None if it is zero.
    pub fn seconds(&self, name: &str) -> Option<u64> {
        let (hours, rest) = self.text(name)?.split_once(':')?;
        let ((days, hours), (minutes, seconds)) = (
            hours.split_once('.').unwrap_or(("0", hours)),
            rest.split_once(':')?,
        );
        let parts = [(days, 86_400), (hours, 3600), (minutes, 60), (seconds, 1)];
        let parts = parts.map(|(count, unit)| Some(u64::from(count.parse::<u32>().ok()?) * unit));
        parts.into_iter().sum::<Option<u64>>().filter(|it| *it > 0)
    }

    /// As the project spells it, such as `Event Hub`.
    pub fn service(&self) -> &str {
        self.text("DataSourceType").unwrap_or("unnamed service")
    }

    /// A setting of how its events or rows are encoded.
    pub fn serialization(&self, name: &str) -> Option<&str> {
        text(self.get("Serialization")?, name)
    }

    /// The form of its database's URL, with what the project knows of that.
    pub fn database_url(&self, scheme: &str, domain: &str) -> String {
        let server = self.text("Server").unwrap_or("SERVER");
        let host = if server.contains('.') {
            server.into()
        } else {
            format!("{server}.{domain}")
        };
        format!(
            "{scheme}://USER:PASSWORD@{host}/{}",
            self.text("Database").unwrap_or("DATABASE")
        )
    }
}
