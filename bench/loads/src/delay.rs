//! A loopback proxy that holds every byte for a while, as a network between two machines does.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Reading pauses while this many pieces are held.
const HELD_MAX: usize = 1024;

#[derive(clap::Args)]
pub struct Options {
    /// The loopback port to forward to
    #[arg(long)]
    to: u16,
    /// What it adds to a round trip, in microseconds
    #[arg(long, default_value_t = 1000)]
    micros: u32,
}

/// Prints its own port, and serves until it is killed. It uses threads, since tokio's timers count whole milliseconds.
pub fn run(options: Options) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("{}", listener.local_addr()?.port());
    let delay = Duration::from_micros(options.micros.into()) / 2;
    loop {
        let near = listener.accept()?.0;
        let far = TcpStream::connect((Ipv4Addr::LOCALHOST, options.to))?;
        forward(near.try_clone()?, far.try_clone()?, delay)?;
        forward(far, near, delay)?;
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, held) = mpsc::sync_channel(HELD_MAX);
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let piece = (Instant::now() + delay, buffer[..count].to_vec());
            if sender.send(piece).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || {
        for (due, bytes) in held {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}
