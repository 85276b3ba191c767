//! `fanwise verify`: checks a backup or a stopped server's folder, and can salvage a damaged folder into a new one.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use fanwise_engine::{Engine, Limits, describe_record, repair};
use fanwise_store::{Report, Store, salvage, verify, verify_backup};

use super::{KeyFile, OUTPUTS, create_file, fill_folder, open_backup, size};

#[derive(clap::Args)]
pub struct Options {
    /// The data folder of a stopped server, or a backup (- for standard input)
    path: PathBuf,

    /// Copy all that can be read into this new data folder
    #[arg(long, value_name = "DIR")]
    salvage: Option<PathBuf>,

    #[command(flatten)]
    keys: KeyFile,
}

pub fn run(
    Options {
        path,
        salvage,
        keys,
    }: Options,
) -> Result<()> {
    let (shown, keys) = (path.display(), keys.read()?);
    if let Some(target) = salvage {
        ensure!(
            path.is_dir(),
            "{shown} is not a folder, and only a data folder can be salvaged"
        );
        ensure!(
            !std::path::absolute(&target)?.starts_with(std::path::absolute(&path)?),
            "give --salvage a folder outside {shown}"
        );
        let salvaged = fill_folder(&target, keys, |store| salvage_into(&path, &target, store));
        return salvaged
            .with_context(|| format!("cannot salvage {shown} into {}", target.display()));
    }
    let totals = if path.is_dir() {
        let report = verify(&path, keys.as_ref())?;
        print_damage(&report);
        if !report.is_whole() {
            bail!(
                "{shown} is damaged; restore a backup, or keep the rest with: fanwise verify {shown} --salvage NEW_DIR"
            );
        }
        report.readable
    } else {
        verify_backup(open_backup(&path)?, keys.as_ref())?
    };
    println!("{shown} is whole: {}", size(totals));
    Ok(())
}

fn print_damage(report: &Report) {
    report.faults.iter().for_each(|fault| println!("{fault}"));
    for lost in &report.lost {
        println!(
            "unreadable: {} ({})",
            describe_record(&lost.key),
            lost.cause
        );
    }
    if let unlisted @ 1.. = report.lost_count - report.lost.len() as u64 {
        println!("unreadable: {unlisted} more records");
    }
}

fn salvage_into(source: &Path, target: &Path, store: Arc<dyn Store>) -> Result<()> {
    let report = salvage(source, &*store)?;
    print_damage(&report);
    for name in fanwise_outputs::list_files(&source.join(OUTPUTS))? {
        let name = Path::new(OUTPUTS).join(name);
        let copy = || {
            let mut file = create_file(target, &name)?;
            io::copy(&mut File::open(source.join(&name))?, &mut file)?;
            file.sync_all()
        };
        copy().with_context(|| format!("cannot copy {}", name.display()))?;
    }
    if !report.is_whole() {
        repair(&*store)?.iter().for_each(|loss| println!("{loss}"));
        for job in halt_jobs(store)? {
            println!("job {job} is stopped, since its input or state may be affected");
        }
    }
    println!(
        "salvaged {} into {}",
        size(report.readable),
        target.display()
    );
    Ok(())
}

fn halt_jobs(store: Arc<dyn Store>) -> Result<Vec<String>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let engine = Engine::start(store, Limits::default())?;
        let reason =
            "the data folder was salvaged; check the job's outputs, then start it with --from";
        let halted = fanwise_jobs::fail_started(&engine, reason).await;
        engine.stop().await;
        Ok(halted?)
    })
}
