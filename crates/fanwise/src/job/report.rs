//! Lays out statuses for a terminal.

use fanwise_jobs::{Counts, OutputStatus, Status};

pub fn status(job: &Status) -> String {
    let Counts {
        events,
        malformed,
        early,
        late,
        out_of_order,
        failed,
        dropped,
    } = job.counts;
    let mut lines = vec![
        ("job", job.name.clone()),
        ("state", job.state.to_string()),
        ("backlog", format!("{} events", job.backlog)),
        (
            "watermark",
            job.watermark.as_ref().map_or("none yet".into(), |it| {
                format!("{it}, {} behind", delay(job))
            }),
        ),
        (
            "events",
            format!(
                "{events} read, {late} late, {out_of_order} out of order, {early} early, {malformed} malformed, {failed} failed"
            ),
        ),
        (
            "dropped",
            format!("{dropped} events, to the queue {}", job.dead_letter_queue),
        ),
    ];
    if let Some(node) = &job.node {
        lines.insert(2, ("node", node.clone()));
    }
    for input in &job.inputs {
        lines.push((
            "input",
            format!(
                "{}: {}, {} waiting, kept since {}",
                input.name, input.source, input.backlog, input.kept_since
            ),
        ));
    }
    for table in &job.references {
        let version = table
            .changed
            .as_ref()
            .map(|it| format!(", {} rows as of {it}", table.rows.unwrap_or(0)));
        let checked = table.checked.as_ref().map(|it| format!(", last read {it}"));
        let (version, checked) = (version.unwrap_or_default(), checked.unwrap_or_default());
        lines.push((
            "reference",
            format!("{}: {}{version}{checked}", table.name, table.source),
        ));
        if let Some((error, since)) = table.error.as_ref().zip(table.failing_since.as_ref()) {
            lines.push((
                "warning",
                format!("{}; failing since {since}", error.message),
            ));
        }
    }
    for OutputStatus {
        name,
        kind,
        place,
        written,
        duplicates,
        conflicts,
        dropped,
        pending,
        ..
    } in &job.outputs
    {
        lines.push(("output", format!("{name}: {kind}, {written} written, {pending} pending, {duplicates} duplicates, {conflicts} conflicts, {dropped} dropped; {place}")));
    }
    lines.extend(job.notice.clone().map(|it| ("notice", it)));
    lines.extend(
        job.missing_fields
            .iter()
            .map(|it| ("warning", it.to_string())),
    );
    if let Some(error) = &job.last_error {
        lines.push(("last error", format!("{} {}", error.time, error.message)));
        lines.extend(error.row.clone().map(|it| ("its row", it)));
    }
    // Rows are other people's text, which must not steer the terminal.
    let lines = lines
        .into_iter()
        .map(|(label, text)| format!("{label:<11}{}", text.replace(char::is_control, " ")));
    lines.collect::<Vec<_>>().join("\n")
}

fn delay(job: &Status) -> String {
    job.watermark_delay_ms
        .map_or("-".into(), |it| format!("{:.1}s", it as f64 / 1000.0))
}
