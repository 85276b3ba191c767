//! The one door between a job and the machine: every file, variable and host that an output uses passes [`Access::check`].

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use fanwise_access::{HostRule, matches};
use parking_lot::RwLock;
use tokio::runtime::Handle;

use crate::Fence;
use crate::isolation::ServersFence;

/// Something outside the server that a job is about to use.
#[derive(Clone, Copy, Debug)]
pub enum Reach<'a> {
    /// A database file, as the job names it.
    OutputFile(&'a Path),
    /// The folder of a files output, as the job names it.
    OutputFolder(&'a Path),
    /// A file of certificates to trust.
    CertificateFile(&'a Path),
    Variable(&'a str),
    Host {
        name: &'a str,
        port: u16,
    },
}

/// What the jobs of one server may use.
#[derive(Clone)]
pub struct Access {
    outputs: PathBuf,
    is_in_cluster: bool,
    fence: Option<Arc<dyn Fence>>,
    /// Without them, jobs may use any host, variable and certificate file. Clones share them.
    lists: Option<Arc<RwLock<AllowLists>>>,
}

#[derive(Clone, Debug, Default)]
pub struct AllowLists {
    pub hosts: Vec<HostRule>,
    /// Patterns of names.
    pub variables: Vec<String>,
    /// Files, and folders with all that they hold.
    pub files: Vec<PathBuf>,
}

impl AllowLists {
    fn has_file(&self, path: &Path) -> bool {
        let is_inside = |listed| {
            Some(
                std::path::absolute(path)
                    .ok()?
                    .starts_with(std::path::absolute(listed).ok()?),
            )
        };
        !path.components().any(|it| it == Component::ParentDir)
            && self.files.iter().any(|it| is_inside(it) == Some(true))
    }
}

fn stays_inside(path: &Path) -> bool {
    let is_plain = |it| matches!(it, Component::Normal(_) | Component::CurDir);
    path.components().all(is_plain) && path.file_name().is_some()
}

/// Fails if a symbolic link leads a path in the folder `outputs` out of it. That folder may itself be a link.
pub(crate) fn check_links(outputs: &Path, path: &Path) -> Result<(), String> {
    // With a slash or a dot at its end, a link's name would stand for its target.
    let path = PathBuf::from_iter(path.components());
    let steps = path.ancestors().take_while(|it| *it != outputs);
    for link in steps.filter(|it| it.is_symlink()) {
        let resolved = link.canonicalize().ok().zip(outputs.canonicalize().ok());
        if !resolved.is_some_and(|(target, outputs)| target.starts_with(outputs)) {
            let name = link.strip_prefix(outputs).unwrap_or(link).display();
            return Err(format!(
                "{name} is a symbolic link to something that is not in the server's outputs folder"
            ));
        }
    }
    Ok(())
}

impl Access {
    /// Keeps local outputs in the folder `outputs`, which is made when first needed.
    pub fn new(outputs: PathBuf) -> Self {
        Self {
            outputs,
            is_in_cluster: false,
            fence: None,
            lists: None,
        }
    }

    pub fn restricted_to(self, lists: AllowLists) -> Self {
        Self {
            lists: Some(Arc::new(lists.into())),
            ..self
        }
    }

    /// Changes the lists of a restricted access and of its clones. A connection that is open stays so.
    pub fn replace_lists(&self, lists: AllowLists) {
        if let Some(shared) = &self.lists {
            *shared.write() = lists;
        }
    }

    /// For a node of a cluster, whose jobs may run on another machine tomorrow.
    pub fn in_cluster(mut self) -> Self {
        self.is_in_cluster = true;
        self
    }

    /// A single server needs no fence, and drops it.
    pub fn fenced_by(mut self, fence: Arc<dyn Fence>) -> Self {
        let on_this_runtime = || Arc::new(ServersFence(fence, Handle::current())) as _;
        self.fence = self.is_in_cluster.then(on_this_runtime);
        self
    }

    pub fn check(&self, reach: Reach) -> Result<(), String> {
        match reach {
            Reach::OutputFile(_) if self.is_in_cluster => {
                Err("the nodes of a cluster keep no files, so a job cannot use SQLite; use a database server".into())
            }
            Reach::OutputFolder(_) if self.is_in_cluster => Err(
                "the nodes of a cluster keep no files, so a job cannot write to a local folder; give the url of an object store".into(),
            ),
            Reach::OutputFile(path) if !stays_inside(path) => {
                Err("path must name a file inside the server's outputs folder, such as \"stats.db\"".into())
            }
            Reach::OutputFolder(path) if !stays_inside(path) => {
                Err("path must name a folder inside the server's outputs folder, such as \"lake\"".into())
            }
            Reach::OutputFile(path) | Reach::OutputFolder(path) => {
                check_links(&self.outputs, &self.outputs.join(path))
            }
            Reach::CertificateFile(path) => {
                self.listed("--job-files", path.display(), |lists| lists.has_file(path))
            }
            Reach::Variable(name) => self.listed("--job-variables", name, |lists| {
                lists.variables.iter().any(|it| matches(it, name))
            }),
            Reach::Host { name, port } => {
                self.listed("--job-hosts", format_args!("{name}:{port}"), |lists| {
                    lists.hosts.iter().any(|it| it.covers(name, port))
                })
            }
        }
    }

    fn listed(
        &self,
        flag: &str,
        what: impl std::fmt::Display,
        has_it: impl Fn(&AllowLists) -> bool,
    ) -> Result<(), String> {
        match self.lists.as_ref().is_none_or(|it| has_it(&it.read())) {
            true => Ok(()),
            false => Err(format!("the server's {flag} does not list {what}")),
        }
    }

    pub(crate) fn fence(&self) -> Option<&dyn Fence> {
        self.fence.as_deref()
    }

    pub(crate) fn output_file(&self, path: &Path) -> Result<PathBuf, String> {
        self.check(Reach::OutputFile(path))?;
        // SQLite would read a relative path that starts with `file:` as a URI.
        std::path::absolute(self.outputs.join(path)).map_err(|error| error.to_string())
    }

    /// The outputs folder, and this folder inside it.
    pub(crate) fn output_folder(&self, path: &Path) -> Result<(PathBuf, PathBuf), String> {
        self.check(Reach::OutputFolder(path))?;
        Ok((self.outputs.clone(), self.outputs.join(path)))
    }

    pub(crate) fn variable(&self, name: &str) -> Result<String, String> {
        self.check(Reach::Variable(name))?;
        std::env::var(name)
            .map_err(|_| format!("the variable {name} is not set in the server's environment"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allow_lists_let_through_only_what_they_name() {
        let access = Access::new("outputs".into()).restricted_to(AllowLists {
            hosts: vec!["db:5432".parse().unwrap()],
            variables: vec!["JOB_*".into()],
            files: vec!["/certs".into()],
        });
        let file = |path| Reach::CertificateFile(Path::new(path));
        let host = |name, port| Reach::Host { name, port };
        for reach in [
            host("db", 5432),
            Reach::Variable("JOB_URL"),
            file("/certs/a.pem"),
        ] {
            assert_eq!(access.check(reach), Ok(()));
        }
        for reach in [
            host("db", 22),
            host("db2", 5432),
            Reach::Variable("HOME"),
            file("/certs2/a.pem"),
            file("/certs/../a.pem"),
        ] {
            assert!(access.check(reach).is_err(), "{reach:?}");
        }
    }

    #[test]
    fn no_link_leads_out_of_the_outputs_folder() {
        let data = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(data.path().join("disk/inner")).unwrap();
        for (link, target) in [
            ("outputs", "disk"),
            ("disk/near", "inner"),
            ("disk/inner/far", "../.."),
            ("disk/dangling", "../new.db"),
        ] {
            std::os::unix::fs::symlink(target, data.path().join(link)).unwrap();
        }
        let access = Access::new(data.path().join("outputs"));
        assert!(access.output_file(Path::new("near/a.db")).is_ok());
        for path in ["near/far/a.db", "inner/far/", "dangling", "dangling/."] {
            assert!(access.output_file(Path::new(path)).is_err(), "{path}");
        }
    }

    #[test]
    fn database_files_stay_in_the_outputs_folder() {
        let access = Access::new("/data/outputs".into());
        assert_eq!(
            access.output_file(Path::new("a/b.db")),
            Ok("/data/outputs/a/b.db".into())
        );
        for path in ["", ".", "../b.db", "a/../../b.db", "/tmp/b.db"] {
            assert!(access.output_file(Path::new(path)).is_err(), "{path}");
        }
    }
}
