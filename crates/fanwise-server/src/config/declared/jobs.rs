//! `[[jobs]]`: stream jobs, each in a file of its own.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use bytes::Bytes;
use fanwise_admin::api::{Change, Empty, ErrorBody, StartJob};
use fanwise_jobs::{Applied, Effect, Source, State, Status, Uploads};
use http::{Request, Response, StatusCode, header};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{Reconciler, unavailable};
use crate::Services;
use crate::config::{Config, job_file, modified_ms};
use crate::options::access::AccessOptions;

pub type Section = Vec<Entry>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a job's file")]
pub struct Entry {
    file: Spanned<String>,
    start: Option<bool>,
}

pub struct Job {
    /// As the entry has it.
    pub file: String,
    pub source: Source,
    uploads: Uploads,
    place: Range<usize>,
    path: PathBuf,
    should_start: bool,
}

impl Job {
    /// A reload leaves a job that someone has stopped alone: it may have come only to renew a certificate.
    fn is_started_again(&self, previous: Option<&Config>) -> bool {
        let mut entries = previous.iter().flat_map(|it| &it.sections.jobs);
        self.should_start
            && !entries.any(|it| *it.file.get_ref() == self.file && it.start != Some(false))
    }
}

impl Config {
    pub(in crate::config) fn read_jobs(&self) -> Result<Vec<Job>> {
        let read = |entry: &Entry| {
            let (place, file) = (entry.file.span(), entry.file.get_ref());
            let path = job_file::beside(&self.path, file);
            let source = match &self.sent {
                Some(sent) => (sent.jobs.get(file).cloned()).context("the job was not sent along"),
                None => job_file::read(&path),
            };
            let mistake = |error| self.mistake(place.clone(), format_args!("{error:#}"));
            let mut source = source.map_err(mistake)?;
            let uploads = source.take_large_files();
            Ok(Job {
                uploads: uploads.map_err(|it| mistake(job_file::locate(&path, it)))?,
                source,
                file: file.clone(),
                place,
                path,
                should_start: entry.start != Some(false),
            })
        };
        self.sections.jobs.iter().map(read).collect()
    }

    /// The latest change of this file or of one of its jobs' files.
    pub(in crate::config) fn last_change(&self, jobs: &[Job]) -> Option<u64> {
        let on_disk = jobs.iter().filter(|_| self.sent.is_none());
        let paths = on_disk.flat_map(|job| {
            let named = job
                .source
                .files
                .keys()
                .chain(job.source.stored.keys())
                .map(|it| job_file::beside(&job.path, it));
            named.chain([job.path.clone()])
        });
        paths
            .filter_map(|it| modified_ms(&it))
            .chain(self.modified_ms)
            .max()
    }
}

impl Reconciler<'_> {
    /// Gives the jobs' names.
    pub(super) async fn check_jobs(
        &self,
        jobs: &[Job],
        lists: &AccessOptions,
    ) -> Result<Vec<String>> {
        let service = self.server.setup.jobs_for_dry_run(&self.engine, lists);
        let (mut names, mut seen) = (Vec::new(), BTreeSet::new());
        for job in jobs {
            let checking = async {
                let (name, queues) = service.dry_run(&self.engine, &job.source).await?;
                (self.server.jobs)
                    .check_nothing_is_lost(&name, &queues)
                    .await
                    .map(|()| name)
            };
            let name = checking.await.map_err(|it| self.job_mistake(job, it))?;
            if !seen.insert(name.clone()) {
                let what = format_args!("an earlier job is also named {name}");
                return Err(self.mistake(job.place.clone(), what));
            }
            names.push(name);
        }
        Ok(names)
    }

    fn job_mistake(&self, job: &Job, error: fanwise_jobs::Error) -> Error {
        let error = match error {
            fanwise_jobs::Error::Definition(problem) => job_file::locate(&job.path, problem),
            fanwise_jobs::Error::Engine(cause @ fanwise_model::Error::Unavailable) => {
                return unavailable(cause);
            }
            other => other.into(),
        };
        self.mistake(job.place.clone(), error)
    }

    /// Reports what [`Reconciler::apply_jobs`] would do to the job.
    pub(super) async fn compare_job(
        &self,
        job: &Job,
        name: &str,
        previous: Option<&Config>,
    ) -> Result<()> {
        let stored = get(self.server, &format!("/{name}/source")).await?;
        if stored.status() == StatusCode::NOT_FOUND {
            self.report_job(name, "created");
            return Ok(());
        }
        if decode::<Source>(job, &stored)? != job.source {
            self.report_job(name, "updated");
        }
        let status: Status = decode(job, &get(self.server, &format!("/{name}")).await?)?;
        if status.state == State::Stopped && job.is_started_again(previous) {
            self.report_job(name, "started");
        }
        Ok(())
    }

    /// A failed job stays so unless it was edited, since its outputs may need a look first.
    pub(super) async fn apply_jobs(&self, jobs: &[Job], previous: Option<&Config>) -> Result<()> {
        for job in jobs {
            for part in job.uploads.parts() {
                let path = format!("/{}/files", job.uploads.job);
                let Empty {} = post(self.server, job, &path, &part).await?;
            }
            let Applied {
                effect,
                job: status,
            } = post(self.server, job, "", &job.source).await?;
            match effect {
                Effect::Created => self.report_job(&status.name, "created"),
                Effect::Updated => self.report_job(&status.name, "updated"),
                Effect::Unchanged => {}
            }
            let is_new = effect == Effect::Created;
            if status.state == State::Stopped && job.is_started_again(previous.filter(|_| !is_new))
            {
                let path = format!("/{}/start", status.name);
                let _: Status = post(self.server, job, &path, &StartJob::default()).await?;
                if !is_new {
                    self.report_job(&status.name, "started");
                }
            }
        }
        Ok(())
    }

    /// The jobs write their own lines in the server's log.
    fn report_job(&self, name: &str, effect: &str) {
        let change = Change::new(format_args!("job {name}"), effect);
        if self.is_real {
            self.server.setup.audit.write_change(&change);
        }
        self.changes.lock().push(change);
    }
}

/// These go through the admin API, as a user's commands do.
async fn get(server: &Services, path: &str) -> Result<Response<Bytes>> {
    let request = Request::get(format!("/admin/jobs{path}")).body(Bytes::new())?;
    Ok(server.handle_admin(request, &<_>::default()).await)
}

async fn post<T: DeserializeOwned>(
    server: &Services,
    job: &Job,
    path: &str,
    body: &impl Serialize,
) -> Result<T> {
    let request = Request::post(format!("/admin/jobs{path}"))
        .header(header::CONTENT_TYPE, "application/json")
        .body(serde_json::to_vec(body)?.into())?;
    decode(job, &server.handle_admin(request, &<_>::default()).await)
}

fn decode<T: DeserializeOwned>(job: &Job, answer: &Response<Bytes>) -> Result<T> {
    if answer.status().is_success() {
        return Ok(serde_json::from_slice(answer.body())?);
    }
    let ErrorBody { error } = serde_json::from_slice(answer.body())?;
    match answer.status() {
        StatusCode::SERVICE_UNAVAILABLE => Err(unavailable(error)),
        _ => Err(job_file::locate(&job.path, error.into())),
    }
}
