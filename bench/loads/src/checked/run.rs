//! Publisher and consumer loops, and the report.

use super::config::{Config, MAX_MESSAGES, Mode};
use super::ledger::{Ledger, Message, group_share};
use super::stats::{cpu_us, peak_rss_mib};
use super::{Backend, Result};
use serde_json::{Value, json};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(10);

struct Run {
    config: &'static Config,
    start: Instant,
    ledger: RefCell<Ledger>,
    stop: Cell<bool>,
    /// Wakes closed-loop publishers when the backlog is below the window again.
    room: Notify,
}

impl Run {
    fn us(&self, at: Instant) -> u64 {
        (at - self.start).as_micros() as u64
    }

    fn now_us(&self) -> u64 {
        self.us(Instant::now())
    }
}

async fn timed<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    let reply = timeout(REQUEST_TIMEOUT, request).await;
    reply.map_err(|_| format!("no reply in {REQUEST_TIMEOUT:?}"))?
}

/// Publisher `index` alone owns every `publishers`-th group and has one request
/// in flight, so the order of each group is defined.
async fn publisher(run: Rc<Run>, mut backend: impl Backend, index: usize) -> Result<()> {
    let config = run.config;
    let own = (index..config.groups).step_by(config.publishers);
    let (total, quota, end) = match config.mode {
        Mode::Fill(n) => {
            let quota = own.clone().map(|g| group_share(n, config.groups, g)).sum();
            (n, quota, config.timeout)
        }
        _ => (0, MAX_MESSAGES / config.publishers as u64, config.duration),
    };
    let end = run.start + end;
    let mut groups = own.cycle().take(quota as usize);
    let mut batch = Vec::with_capacity(config.batch);
    for round in 0..quota.div_ceil(config.batch as u64) {
        let mut sent = Instant::now();
        if let Mode::Rate(rate) = config.mode {
            let before = (round * config.publishers as u64 + index as u64) * config.batch as u64;
            let due = run.start + Duration::from_secs_f64(before as f64 / rate as f64);
            // A late batch is timed from when it was due; the timer's own slack is not counted.
            sent = if due > sent {
                sleep_until(due.min(end)).await;
                Instant::now()
            } else {
                due
            };
        } else if config.mode == Mode::Closed && run.ledger.borrow().backlog() >= config.window {
            let _ = timeout_at(end, run.room.notified()).await;
            sent = Instant::now();
        }
        if Instant::now() >= end {
            break;
        }
        let sent_us = run.us(sent);
        batch.clear();
        batch.extend(groups.by_ref().take(config.batch).map(|group| {
            let seq = run.ledger.borrow_mut().next_seq(group);
            Message {
                group,
                seq,
                total,
                sent_us,
            }
        }));
        timed(backend.publish(&batch)).await?;
        (run.ledger.borrow_mut()).accepted(batch.len(), sent_us, run.now_us());
    }
    Ok(())
}

async fn consumer(run: Rc<Run>, mut backend: impl Backend, sub: usize) -> Result<()> {
    let config = run.config;
    let mut batch = Vec::with_capacity(config.batch);
    for _ in (0..2 * MAX_MESSAGES).take_while(|_| !run.stop.get()) {
        batch.clear();
        timed(backend.receive(sub, &mut batch)).await?;
        let held = run.ledger.borrow_mut().received(sub, &batch, run.now_us());
        if batch.is_empty() {
            sleep(Duration::from_millis(1)).await; // Never spin on a server without long polls.
            continue;
        }
        if run.ledger.borrow().backlog() < config.window {
            run.room.notify_waiters();
        }
        // Let the other consumers read while these groups are held, to expose overlaps.
        if config.hold.is_zero() {
            yield_now().await;
        } else {
            sleep(config.hold).await;
        }
        run.ledger.borrow_mut().release(sub, &held);
        timed(backend.acknowledge(sub)).await?;
    }
    Ok(())
}

type Tasks = JoinSet<Result<()>>;

/// Waits until everything is published and delivered, or deliveries have dried up.
async fn supervise(run: &Run, publishers: &mut Tasks, consumers: &mut Tasks) -> Result<()> {
    let config = run.config;
    let limit = match config.mode {
        Mode::Fill(_) | Mode::Drain => config.timeout,
        Mode::Closed | Mode::Rate(_) => config.duration + config.timeout,
    };
    for _ in (0..limit.div_duration_f64(TICK) as u64).take_while(|_| run.start.elapsed() < limit) {
        sleep(TICK).await;
        while let Some(ended) = (publishers.try_join_next()).or_else(|| consumers.try_join_next()) {
            ended??;
        }
        if !publishers.is_empty() {
            continue;
        }
        let ledger = run.ledger.borrow();
        let quiet_us = run.now_us() - ledger.last_delivery_us.max(ledger.last_publish_us);
        let idle = Duration::from_micros(quiet_us) >= config.idle;
        match config.mode {
            Mode::Fill(count) if ledger.published == count => return Ok(()),
            Mode::Fill(_) => break,
            _ if idle || (ledger.published > 0 && ledger.owed() == 0) => return Ok(()),
            _ => {}
        }
    }
    Err("unfinished at --timeout".into())
}

/// Lets open polls end, so that late duplicates and failed acknowledgements still count.
async fn finish(run: &Run, consumers: &mut Tasks) -> Result<()> {
    run.stop.set(true);
    while let Some(ended) = consumers.join_next().await {
        ended??;
    }
    Ok(())
}

/// Runs the load and returns the report with the exit code.
pub async fn run<B: Backend>(config: &'static Config) -> Result<(Value, u8)> {
    let pid = config.pid.map(|pid| pid.to_string());
    let cpu = || [pid.as_deref(), Some("self")].map(|pid| cpu_us(pid?).ok());
    if pid.is_some() && cpu()[0].is_none() {
        return Err("--pid: no such process".into());
    }
    let filling = matches!(config.mode, Mode::Fill(_));
    let writers = config.publishers * usize::from(config.mode != Mode::Drain);
    let readers = config.consumers * config.fanout * config.topics * usize::from(!filling);
    let mut topics = Vec::new();
    for number in 0..config.topics {
        let own: &'static Config = Box::leak(Box::new(config.of_topic(number)));
        topics.push((own, timed(B::setup(own)).await?));
    }
    // A group has one publisher and so one topic. The ledger counts the same subscriber of every topic as one.
    let mut connections = Vec::new();
    for (own, resources) in topics.iter().cycle().take(writers + readers) {
        connections.push(timed(B::connect(own, resources)).await?);
    }

    let cpu_before = cpu();
    let run = Rc::new(Run {
        config,
        ledger: RefCell::new(Ledger::new(config)),
        start: Instant::now(),
        stop: Cell::new(false),
        room: Notify::new(),
    });
    let (mut publishers, mut consumers) = (Tasks::new(), Tasks::new());
    for (i, backend) in connections.into_iter().enumerate() {
        if i < writers {
            publishers.spawn_local(publisher(run.clone(), backend, i));
        } else {
            let sub = i / config.topics % config.fanout;
            consumers.spawn_local(consumer(run.clone(), backend, sub));
        }
    }
    let mut outcome = supervise(&run, &mut publishers, &mut consumers).await;
    let cpu_after = cpu();
    let cpu_used = [0, 1].map(|i| cpu_after[i]?.checked_sub(cpu_before[i]?));
    let rss = pid.as_deref().and_then(peak_rss_mib);
    if outcome.is_ok() {
        outcome = finish(&run, &mut consumers).await;
    }
    drop((publishers, consumers));

    let error = outcome.err().map(|e| e.to_string());
    let (report, code) = report::<B>(config, &run.ledger.borrow(), error, cpu_used, rss);
    // A failed run's queues stay for inspection.
    for (own, resources) in topics.iter().filter(|_| code == 0 && !filling) {
        if let Err(error) = timed(B::teardown(own, resources)).await {
            eprintln!("could not clean up: {error}");
        }
    }
    Ok((report, code))
}

fn report<B: Backend>(
    config: &Config,
    ledger: &Ledger,
    error: Option<String>,
    [server_cpu_us, client_cpu_us]: [Option<u64>; 2],
    server_rss_mib: Option<f64>,
) -> (Value, u8) {
    let round = |x: f64| (x * 100.0).round() / 100.0;
    let ratio = |a: u64, b: u64| (b > 0).then(|| round(a as f64 / b as f64));
    let per_second = |count: u64, us: u64| (count * 1_000_000).checked_div(us);
    let (mode, filling) = match config.mode {
        Mode::Closed => ("closed".into(), false),
        Mode::Rate(rate) => (format!("rate {rate}"), false),
        Mode::Fill(_) => ("fill".into(), true),
        Mode::Drain => ("drain".into(), false),
    };
    let delivered = ledger.delivered();
    let work = if filling { ledger.published } else { delivered };
    let lost = (!filling && error.is_none() && ledger.published > 0).then(|| ledger.owed());
    let order_promised = B::LOCKS_GROUPS || config.consumers == 1;
    let disorder = (ledger.out_of_order + ledger.overlapped) * u64::from(order_promised);
    let faults = lost.unwrap_or(0) + ledger.duplicated + ledger.corrupt + disorder;
    let code = match error {
        Some(_) => 2,
        None => u8::from(faults > 0 || work == 0),
    };
    let unit = if filling { "publish" } else { "delivery" };
    let report = json!({
        "ok": code == 0,
        "backend": config.backend,
        "mode": mode,
        "published_per_s": per_second(ledger.published, ledger.last_publish_us),
        "deliveries_per_s": per_second(delivered, ledger.last_delivery_us),
        "publish_p50_ms": ledger.publish_latency.percentile_ms(50),
        "publish_p99_ms": ledger.publish_latency.percentile_ms(99),
        "e2e_p50_ms": ledger.end_to_end.percentile_ms(50),
        "e2e_p99_ms": ledger.end_to_end.percentile_ms(99),
        "lost": lost,
        "duplicated": ledger.duplicated,
        "out_of_order": ledger.out_of_order,
        "overlapped": ledger.overlapped,
        "corrupt": ledger.corrupt,
        "order_promised": order_promised,
        format!("server_cpu_us_per_{unit}"): server_cpu_us.and_then(|us| ratio(us, work)),
        format!("client_cpu_us_per_{unit}"): client_cpu_us.and_then(|us| ratio(us, work)),
        "server_peak_rss_mib": server_rss_mib.map(round),
        "published": ledger.published,
        "delivered": delivered,
        "mean_receive": ratio(delivered, ledger.receives - ledger.empty_receives),
        "empty_receives": ledger.empty_receives,
        "seconds": ratio(ledger.last_publish_us.max(ledger.last_delivery_us), 1_000_000),
        "size": config.size,
        "groups": config.groups,
        "batch": config.batch,
        "fanout": config.fanout,
        "topics": config.topics,
        "publishers": config.publishers,
        "consumers": config.consumers,
        "error": error,
    });
    (report, code)
}
