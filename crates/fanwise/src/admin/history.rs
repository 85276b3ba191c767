//! `fanwise history`, and the table that `fanwise job history` shares.

use anyhow::Result;
use fanwise_admin::api::{History, Point};

use super::output::{say, say_json, span, table};
use super::{Client, Target};

pub async fn run(client: &Client, target: Target, json: bool) -> Result<()> {
    let steps = [target.collection(client).await?, &target.name, "history"];
    let history: History = client.get(&steps).await?;
    Ok(match json {
        true => history.points.iter().try_for_each(say_json),
        false => say(points(&history)),
    }?)
}

pub fn points(history: &History) -> String {
    let row = |it: &Point| {
        [
            it.time.clone(),
            it.depth.to_string(),
            span(Some(it.age_ms)),
            format!("{:.1}", it.rate_in),
            format!("{:.1}", it.rate_out),
        ]
    };
    table(
        ["TIME", ">DEPTH", ">AGE", ">IN/S", ">OUT/S"],
        history.points.iter().map(row),
    )
}
