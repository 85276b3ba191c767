//! One PostgreSQL server for all tests, which ends with their process, and a database for each.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fanwise_engine::cluster::{Registry, ShardId};
use fanwise_postgres::Cluster;
use fanwise_store::Store;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls};

const NOBODY: u32 = 65534;

/// Its default is the one that fanwise must override. The script goes on when its input closes.
const SCRIPT: &str = r#"
    for folder in /usr/lib/postgresql/*/bin; do PATH=$folder:$PATH; done
    PATH=${FANWISE_TEST_POSTGRES_BIN:+$FANWISE_TEST_POSTGRES_BIN:}$PATH
    initdb -D data -U test -A trust --no-sync >log || exit
    postgres -D data -h 127.0.0.1 -p "$0" -k '' --synchronous_commit=off --fsync=off 2>>log &
    read -r _; kill -QUIT $!; wait; rm -r data log
"#;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

static SERVER: LazyLock<(u16, Child)> = LazyLock::new(|| {
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let folder = tempfile::tempdir().unwrap().keep();
    let mut command = Command::new("sh");
    if folder.metadata().unwrap().uid() == 0 {
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command
        .args(["-c", SCRIPT, &port.to_string()])
        .current_dir(folder);
    (
        port,
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap(),
    )
});

fn url(database: &str) -> String {
    format!("postgres://test@127.0.0.1:{}/{database}", SERVER.0)
}

pub async fn connect(url: &str) -> Client {
    for _ in 0..1200 {
        if let Ok((client, socket)) = tokio_postgres::connect(url, NoTls).await {
            tokio::spawn(socket);
            return client;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("PostgreSQL did not start; scripts/test installs it");
}

pub async fn new_database() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let name = format!("test{}", COUNT.fetch_add(1, Relaxed));
    let server = connect(&url("postgres")).await;
    server
        .batch_execute(&format!("CREATE DATABASE {name}"))
        .await
        .unwrap();
    url(&name)
}

pub async fn registry(urls: &[String]) -> Result<Arc<dyn Registry>, String> {
    let registry = Cluster::new(urls).unwrap().registry().await;
    registry.map_err(|error| error.to_string())
}

/// Its neighbours on both sides hold records, which it must never show.
pub fn new_store() -> Arc<dyn Store> {
    RUNTIME.block_on(async {
        let registry = registry(&[new_database().await]).await.unwrap();
        let node = registry.join("here").await.unwrap();
        let claim = async |shard| registry.claim(node, ShardId(shard)).await.unwrap().unwrap();
        for neighbour in [claim(4).await, claim(6).await] {
            for table in fanwise_store::Table::ALL {
                crate::support::put(&*neighbour, table, b"", b"another shard's");
            }
        }
        claim(5).await
    })
}
