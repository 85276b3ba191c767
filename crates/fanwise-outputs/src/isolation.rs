//! Keeps a panic in a database's driver from stopping the server.
//!
//! Any other panic must stop it, since memory may no longer agree with storage. So drivers are told apart by thread:
//! a call to an output is marked while it runs, and whatever a driver starts in the background goes to a runtime whose
//! threads are always marked.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use async_trait::async_trait;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::{Error, Fence, Output, Progress, Row, Written};

thread_local! {
    static IS_IN_DRIVER: Cell<bool> = const { Cell::new(false) };
}

static DRIVERS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("output")
        .on_thread_start(|| IS_IN_DRIVER.set(true))
        .enable_all()
        .build()
});

/// Makes every panic abort the process, except one in an output's driver, after which the output is retried, and one
/// that a damaged Parquet file causes.
pub fn abort_on_other_panics() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if fanwise_formats::is_decoding() {
            return;
        }
        report(panic);
        if !IS_IN_DRIVER.get() {
            std::process::abort();
        }
    }));
}

/// Runs a driver's code, and turns its panic into an error.
pub fn as_driver<T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    let _runtime = DRIVERS.as_ref().map_err(Error::unavailable)?.enter();
    let was_in_driver = IS_IN_DRIVER.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_IN_DRIVER.set(was_in_driver);
    outcome.map_err(|_| Error::unavailable("the driver panicked; the server's log says where"))
}

/// A driver's value, whose destructor is the driver's code too.
struct Owned<T>(Option<T>);

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        as_driver(|| drop(self.0.take())).ok();
    }
}

pub(crate) async fn isolate<T>(
    call: Pin<Box<dyn Future<Output = Result<T, Error>> + Send + '_>>,
) -> Result<T, Error> {
    let mut call = Owned(Some(call));
    poll_fn(|context| {
        let polled = as_driver(|| call.0.as_mut().map(|it| it.as_mut().poll(context)));
        polled.map_or_else(
            |error| Poll::Ready(Err(error)),
            |it| it.unwrap_or(Poll::Pending),
        )
    })
    .await
}

/// An output whose panics become errors.
pub(crate) struct Isolated(pub Box<dyn Output>);

#[async_trait]
impl Output for Isolated {
    async fn progress(&mut self) -> Result<Option<Progress>, Error> {
        isolate(self.0.progress()).await
    }

    async fn write(&mut self, from: Progress, rows: &[Row]) -> Result<Written, Error> {
        isolate(self.0.write(from, rows)).await
    }

    async fn commit(&mut self) -> Result<Progress, Error> {
        isolate(self.0.commit()).await
    }

    fn note_computed(&mut self, rows: u64) {
        self.0.note_computed(rows);
    }

    async fn skip(&mut self, from: Progress, to: Progress) -> Result<(), Error> {
        isolate(self.0.skip(from, to)).await
    }

    fn has_table(&self) -> bool {
        self.0.has_table()
    }

    fn bytes_on_disk(&self) -> Option<u64> {
        self.0.bytes_on_disk()
    }

    fn close(&mut self) {
        as_driver(|| self.0.close()).ok();
    }
}

impl Drop for Isolated {
    fn drop(&mut self) {
        self.close();
    }
}

/// A fence is the server's code, though a driver calls it. This runs it back on the server's runtime.
pub(crate) struct ServersFence(pub Arc<dyn Fence>, pub Handle);

#[async_trait]
impl Fence for ServersFence {
    async fn confirm(&self) -> Result<(), Error> {
        let fence = self.0.clone();
        let confirming = self.1.spawn(async move { fence.confirm().await });
        confirming.await.map_err(Error::unavailable)?
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// The hook is the whole process's, so this test runs itself again as one.
    #[tokio::test]
    async fn only_a_drivers_panic_is_survived() {
        const CHILD: &str = "FANWISE_TEST_PANICS";
        if std::env::var_os(CHILD).is_none() {
            let child = Command::new(std::env::current_exe().unwrap())
                .args(["only_a_drivers_panic_is_survived", "--nocapture"])
                .env(CHILD, "1")
                .output()
                .unwrap();
            let said = String::from_utf8_lossy(&child.stdout);
            assert!(said.contains("survived three"), "{said}");
            assert_eq!(child.status.code(), None, "it did not abort: {said}");
            return;
        }
        abort_on_other_panics();
        let fail = || -> Result<(), Error> { panic!("a driver's bug") };
        let in_call = isolate(Box::pin(async move { fail() })).await;
        let in_task = isolate(Box::pin(async move {
            tokio::spawn(async move { fail() })
                .await
                .map_err(Error::unavailable)
        }));
        let in_thread = isolate(Box::pin(async move {
            tokio::task::spawn_blocking(fail)
                .await
                .map_err(Error::unavailable)
        }));
        assert!(in_call.is_err() && in_task.await.is_err() && in_thread.await.is_err());
        println!("survived three");
        panic!("the server's bug");
    }
}
