//! An HTTP endpoint that confirms subscriptions at once, and takes seconds over each notification.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::sleep;

const DELAY: Duration = Duration::from_secs(8);

/// Gives its URL, and the tokens with which to confirm.
pub async fn start() -> Result<(String, mpsc::UnboundedReceiver<String>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (url, (tokens, received)) = (
        format!("http://{}", listener.local_addr()?),
        mpsc::unbounded_channel(),
    );
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(BufReader::new(stream), tokens.clone()));
        }
    });
    Ok((url, received))
}

async fn serve(
    mut stream: BufReader<TcpStream>,
    tokens: mpsc::UnboundedSender<String>,
) -> Result<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let length = head
            .lines()
            .find_map(|it| it.strip_prefix("content-length: "));
        let mut body = (&mut stream).take(length.context("a post has no length")?.parse()?);
        if head.contains("SubscriptionConfirmation") {
            let mut text = String::new();
            body.read_to_string(&mut text).await?;
            let document: Value = serde_json::from_str(&text)?;
            tokens.send(
                document["Token"]
                    .as_str()
                    .context("there is no token")?
                    .into(),
            )?;
        } else {
            io::copy(&mut body, &mut io::sink()).await?;
            sleep(DELAY).await;
        }
        stream
            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
            .await?;
    }
}
