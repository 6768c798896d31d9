//! `tactus report`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::output::Output;
use super::values;
use crate::export::write_whole;
use crate::report::{self, Report};
use crate::words::count;

#[derive(clap::Args)]
pub struct Args {
    /// Sessions, folders of sessions, or episodes
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,

    /// Also write one page with plots and frames
    #[arg(long, value_name = "FILE", value_parser = values::file("html"))]
    html: Option<PathBuf>,

    /// Also write a row for each episode
    #[arg(long, value_name = "FILE", value_parser = values::file("csv"))]
    csv: Option<PathBuf>,
}

pub fn run(args: Args, output: &Output) -> Result<()> {
    let report = Report::read(&args.folders)?;
    if let Some(path) = &args.csv {
        write_whole(path, |path| {
            Ok(std::fs::write(path, report::csv(&report)?)?)
        })?;
    }
    if let Some(path) = &args.html {
        let names = args.folders.iter().filter_map(|folder| {
            Some(
                folder
                    .canonicalize()
                    .ok()?
                    .file_name()?
                    .to_string_lossy()
                    .into_owned(),
            )
        });
        let page = report::html(&report, &names.collect::<Vec<_>>().join(", "));
        write_whole(path, |path| Ok(std::fs::write(path, page)?))?;
    }
    output.result(&report, report::text(&report))?;

    let unreadable = report.unreadable.len();
    ensure!(
        unreadable == 0,
        "the report lacks {} that cannot be read; mend or move what it names",
        count(unreadable, "recording")
    );
    Ok(())
}
