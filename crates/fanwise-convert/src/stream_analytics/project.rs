//! Reads a project's files: `asaproj.json` from VS Code, or `NAME.asaproj` from Visual Studio, and what they list.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fanwise_sql::same_name;
use serde::Deserialize;
use serde_json::Value;

use super::item::{Item, Role, member, text};

pub(super) struct Project {
    pub name: String,
    pub query: String,
    folder: PathBuf,
    items: Vec<Item>,
}

/// What the project's own file says. Paths are as it spells them.
struct Listing {
    name: Option<String>,
    scripts: Vec<String>,
    /// Each with its `subType`.
    files: Vec<(String, String)>,
}

pub(crate) fn is_project(path: &Path, content: &str) -> bool {
    has_suffix(path, ".asaproj")
        || has_suffix(path, "asaproj.json")
        || serde_json::from_str(content).is_ok_and(|it| member(&it, "startFile").is_some())
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.to_string_lossy().to_lowercase().ends_with(suffix)
}

impl Listing {
    fn from_json(content: &str) -> Result<Self> {
        let json: Value = serde_json::from_str(content)?;
        let files = member(&json, "configurations")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        let file = |it| {
            Some((
                text(it, "filePath")?.into(),
                text(it, "subType").unwrap_or_default().into(),
            ))
        };
        Ok(Self {
            name: text(&json, "name").map(Into::into),
            scripts: Vec::from_iter(text(&json, "startFile").map(Into::into)),
            files: files.filter_map(file).collect(),
        })
    }

    fn from_xml(content: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Root {
            #[serde(default, rename = "ItemGroup")]
            groups: Vec<Group>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        struct Group {
            script: Vec<Entry>,
            configure: Vec<Entry>,
        }
        #[derive(Deserialize)]
        struct Entry {
            #[serde(rename = "@Include")]
            path: String,
            #[serde(default, rename = "SubType")]
            sub_type: String,
        }
        let mut listing = Self {
            name: None,
            scripts: Vec::new(),
            files: Vec::new(),
        };
        for group in quick_xml::de::from_str::<Root>(content)?.groups {
            listing
                .scripts
                .extend(group.script.into_iter().map(|it| it.path));
            listing
                .files
                .extend(group.configure.into_iter().map(|it| (it.path, it.sub_type)));
        }
        Ok(listing)
    }
}

impl Project {
    pub fn read(path: &Path, content: &str, notes: &mut Vec<String>) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().context("it is in no folder")?;
        let (listing, named_after) = match has_suffix(&path, ".asaproj") {
            true => (Listing::from_xml(content)?, path.file_stem()),
            false => (Listing::from_json(content)?, folder.file_name()),
        };
        let script = find_query(
            folder,
            listing.scripts.first().context("it names no query")?,
            notes,
        );
        let query =
            crate::read(&script).with_context(|| format!("cannot read {}", script.display()))?;
        notes.extend(
            listing.scripts[1..]
                .iter()
                .map(|it| format!("left out {it}: a job has one query")),
        );
        let mut project = Self {
            name: listing
                .name
                .unwrap_or_else(|| named_after.unwrap_or_default().display().to_string()),
            query: format!("{}\n", query.replace("\r\n", "\n").trim_end()),
            folder: folder.into(),
            items: Vec::new(),
        };
        let listed = listing
            .files
            .into_iter()
            .map(|(file, kind)| (locate(folder, &file), kind));
        let mut seen = BTreeSet::new();
        for (path, kind) in listed
            .chain(unlisted(folder))
            .filter(|(path, _)| seen.insert(path.clone()))
        {
            match read_item(&path, &kind) {
                Ok(Some(item)) if project.find(item.role, &item.name).is_none() => {
                    project.items.push(item)
                }
                Ok(_) => {}
                Err(error) => notes.push(format!("left out {}: {error}", path.display())),
            }
        }
        Ok(project)
    }

    pub fn items(&self, role: Role) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(move |it| it.role == role)
    }

    pub fn find(&self, role: Role, name: &str) -> Option<&Item> {
        self.items(role).find(|it| same_name(&it.name, name))
    }

    /// A file that an item names, relative to the item or else to the project.
    pub fn file_of(&self, item: &Item, file: &str) -> Option<PathBuf> {
        let folders = item.path.parent().into_iter().chain([&*self.folder]);
        folders.map(|it| locate(it, file)).find(|it| it.is_file())
    }

    /// How the job's file names a file. Unless the command runs in the project's folder, it may be saved anywhere.
    pub fn link(&self, file: &Path) -> String {
        let is_here = std::env::current_dir().is_ok_and(|it| it == self.folder);
        let relative = file.strip_prefix(&self.folder).ok().filter(|_| is_here);
        relative.unwrap_or(file).display().to_string()
    }
}

/// Renaming the query's file leaves the old name in the project, so the folder's only query serves for a missing one.
fn find_query(folder: &Path, listed: &str, notes: &mut Vec<String>) -> PathBuf {
    let (path, mut all) = (locate(folder, listed), entries(folder));
    all.retain(|it| has_suffix(it, ".asaql"));
    match all.pop_first().filter(|_| all.is_empty() && !path.exists()) {
        Some(only) => {
            notes.push(format!(
                "{listed} is missing, so the query is that of {}",
                only.display()
            ));
            only
        }
        None => path,
    }
}

/// Follows a path as Windows does: with either kind of slash, and in any letter case.
fn locate(folder: &Path, path: &str) -> PathBuf {
    let start = if path.starts_with('/') {
        Path::new("/")
    } else {
        folder
    };
    let parts = path
        .split(['/', '\\'])
        .filter(|it| !matches!(*it, "" | "."));
    parts.fold(start.into(), |folder: PathBuf, part| {
        let exact = folder.join(part);
        let is_named = |it: &PathBuf| {
            it.file_name()
                .is_some_and(|it| it.eq_ignore_ascii_case(part))
        };
        let other = (!exact.exists()).then(|| entries(&folder).into_iter().find(is_named));
        other.flatten().unwrap_or(exact)
    })
}

fn entries(folder: &Path) -> BTreeSet<PathBuf> {
    folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path())
        .collect()
}

/// The files in the usual places, each with its folder's name. VS Code uses them whether the project lists them or not.
fn unlisted(project: &Path) -> Vec<(PathBuf, String)> {
    let mut files = Vec::new();
    for name in ["Inputs", "Outputs", "Functions"] {
        let all = entries(&locate(project, name)).into_iter();
        let usual = all.filter(|it| has_suffix(it, ".json") || has_suffix(it, ".js"));
        files.extend(usual.map(|it| (it, name.into())));
    }
    // A script with a JSON file is found through that.
    files.retain(|(path, _)| !has_suffix(path, ".js") || !path.with_extension("js.json").exists());
    let settings = Some(locate(project, "JobConfig.json")).filter(|it| it.exists());
    files.extend(settings.map(|it| (it, "JobConfig".into())));
    files
}

/// None for a file that defines nothing, such as one of sample events.
fn read_item(path: &Path, kind: &str) -> Result<Option<Item>> {
    let stem = path.file_stem().unwrap_or_default().display().to_string();
    if has_suffix(path, ".js") {
        return Ok(Some(Item {
            role: Role::Script,
            name: stem,
            path: path.into(),
            json: Value::Null,
        }));
    }
    // Sample events may be JSON Lines, so only the first value is read.
    let content = crate::read(path)?;
    let json: Value = serde_json::Deserializer::from_str(&content)
        .into_iter()
        .next()
        .context("it is empty")??;
    let role = match text(&json, "ScriptType").and_then(Role::named) {
        _ if has_suffix(path, ".js.json") => Some(Role::Script),
        _ if member(&json, "FilePath").is_some() && member(&json, "InputAlias").is_some() => {
            Some(Role::LocalInput)
        }
        None => Role::named(kind).filter(|it| {
            !matches!(it, Role::Input | Role::Output) || member(&json, "DataSourceType").is_some()
        }),
        own => own,
    };
    let name = text(&json, "Name").or(text(&json, "InputAlias"));
    let name = name.unwrap_or(stem.trim_end_matches(".js")).to_owned();
    Ok(role.map(|role| {
        let path = match role {
            Role::Script if has_suffix(path, ".js.json") => path.with_extension(""),
            Role::Script => path.with_extension("js"),
            _ => path.into(),
        };
        Item {
            role,
            name,
            path,
            json,
        }
    }))
}
