//! Keeps work that cannot pause, such as a slow script, from holding up a stop or the other jobs.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use fanwise_model::Error::Stopped;
use fanwise_sql::{Plan, interruptible};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio_util::sync::CancellationToken;

use crate::Result;

/// How long a stop waits for a batch with scripts. After that the previous checkpoint stands, which is as correct.
const GRACE: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// Stops the job that this task runs.
    pub(crate) static STOP: CancellationToken;
}

/// Does long work while another thread takes over this one's tasks.
pub(crate) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|it| it.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

pub(super) fn blocking_if<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    if is_long { blocking(work) } else { work() }
}

/// Computes a slice of a query that may call scripts. After an error, the run and the slice's rows are to be dropped.
pub(super) fn with_scripts<T>(plan: &Plan, compute: impl FnOnce() -> T) -> Result<T> {
    match plan.functions().is_empty() {
        true => Ok(compute()),
        false => until_stopped(compute),
    }
}

fn until_stopped<T>(compute: impl FnOnce() -> T) -> Result<T> {
    let stop = STOP.try_with(Clone::clone).unwrap_or_default();
    let noticed = OnceCell::new();
    let wants_out =
        move || stop.is_cancelled() && noticed.get_or_init(Instant::now).elapsed() > GRACE;
    Ok(blocking(|| interruptible(wants_out, compute)).ok_or(Stopped)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_stop_ends_scripts_that_hold_the_only_thread() {
        let stop = CancellationToken::new();
        let stopper = stop.clone();
        let job = tokio::spawn(STOP.scope(stop, async {
            tokio::spawn(async move { stopper.cancel() });
            let load = || {
                fanwise_sql::Functions::default()
                    .insert("f", "function main() {} for (var n = 0; n < 1e5; n++);")
            };
            until_stopped(|| while load().is_ok() {})
        }));
        let outcome = job.await.unwrap();
        assert!(matches!(outcome, Err(crate::Error::Engine(Stopped))));
    }
}
