//! Billing events through an OCI queue. Two consumer groups each take their share, and quotes match neither.

use std::time::Duration;

use anyhow::{Context, Result};
use fanwise_engine::Engine;
use fanwise_oci::{Metadata, NewMessage, Oci};
use serde_json::json;

use super::{consume, pause, spawn};

pub fn start(engine: &Engine) -> Result<()> {
    let oci = Oci::new(engine.clone());
    let queue = engine.lookup(|it| it.topics.named("billing").next().cloned());
    let queue_id = queue.context("no queue billing")?.meta.key.clone();
    for group in ["billing/invoices", "billing/expenses"] {
        consume(engine, group, 20, Duration::from_secs(1), |_| true)?;
    }

    let clock = engine.clone();
    spawn(engine, async move {
        loop {
            oci.put_messages(&queue_id, vec![event()]).await?;
            pause(&clock, 110.0).await;
        }
    });
    Ok(())
}

fn event() -> NewMessage {
    let kind = match fastrand::u8(..20) {
        0 => "quote",
        1..=6 => "expense",
        _ => "invoice",
    };
    let account = format!("account-{}", fastrand::u8(1..=8));
    let amount = f64::from(fastrand::u32(500..90_000)) / 100.0;
    NewMessage {
        content: Some(json!({ "kind": kind, "account": account, "amount": amount }).to_string()),
        metadata: Some(Metadata {
            channel_id: Some(account),
            custom_properties: [("kind".into(), kind.into())].into(),
        }),
    }
}
