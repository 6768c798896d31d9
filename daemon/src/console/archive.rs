//! The recordings, as the page browses them. No path leads outside their folder.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use axum::Json;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse};
use rustix::process::{Pid, setpriority_process};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Console, Failure};
use crate::config::RecordingConfig;
use crate::control::supervisor::State as Robot;
use crate::messages::{Command, LabelOptions};
use crate::pictures::png;
use crate::recording::{
    Album, Playback, Synopsis, TickView, is_finished, labels, own_episodes, within,
};
use crate::report::{self, Report};

const MAX_TICKS: usize = 100_000;
const ALBUMS_KEPT: usize = 8;
const LOWEST_PRIORITY: i32 = 19;
/// A recording is flushed every second.
const WRITTEN_WITHIN: Duration = Duration::from_secs(3);

type Answer<T> = Result<T, Failure>;

pub(super) struct Archive {
    folder: Option<PathBuf>,
    /// The newest first.
    albums: Mutex<VecDeque<Arc<Album>>>,
    explaining: Semaphore,
}

#[derive(Deserialize)]
pub(super) struct Asked {
    /// A session or an episode, from the folder of recordings.
    path: PathBuf,
    #[serde(default)]
    tick: u32,
    #[serde(default)]
    camera: usize,
}

impl Archive {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self {
            folder,
            albums: Mutex::default(),
            explaining: Semaphore::new(1),
        }
    }

    fn read(&self, file: &Path) -> Result<(Arc<Album>, Vec<TickView>)> {
        let mut ticks = Vec::new();
        let album = Arc::new(Album::read(Playback::open(file)?, |header, tick| {
            ensure!(
                ticks.len() < MAX_TICKS,
                "the console shows episodes of up to {MAX_TICKS} ticks; use `tactus inspect`"
            );
            ticks.push(TickView::new(header, tick));
            Ok(())
        })?);
        let mut albums = self.albums.lock().unwrap_or_else(PoisonError::into_inner);
        albums.truncate(ALBUMS_KEPT - 1);
        albums.push_front(album.clone());
        Ok((album, ticks))
    }

    fn album(&self, file: &Path) -> Result<Arc<Album>> {
        let albums = self.albums.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = albums.iter().find(|album| album.path == file).cloned();
        drop(albums);
        kept.map_or_else(|| Ok(self.read(file)?.0), Ok)
    }
}

impl Console {
    fn shelf(&self) -> Result<PathBuf> {
        let heard = self.hub.heard();
        let is_local = heard
            .client
            .as_ref()
            .is_some_and(|client| client.is_local());
        let daemons = heard
            .status
            .as_ref()
            .filter(|_| is_local)
            .and_then(|(status, _)| status.recordings.clone());
        drop(heard);
        (self.archive.folder.clone().or(daemons))
            .map_or_else(|| RecordingConfig::default().folder(), Ok)
    }

    fn recording(&self, path: &Path) -> Result<PathBuf> {
        let shelf = self.shelf()?;
        let file = within(&shelf, path)?;
        let labels = labels::path_for(&file);
        if labels.is_symlink() {
            within(&shelf, &labels)?;
        }
        ensure!(
            file.is_file() && file.extension().is_some_and(|kind| kind == "mcap"),
            "{} is not a recording",
            path.display()
        );
        Ok(file)
    }

    /// Its episodes are named from the folder of recordings.
    fn report(&self, session: &Path) -> Result<Report> {
        let shelf = self.shelf()?.canonicalize()?;
        let mut files = own_episodes(&within(&shelf, session)?)?;
        let mut left_out = Vec::new();
        files.retain(|file| {
            let why = match self.recording(file) {
                Ok(_) if is_being_written(file) => "it is still being recorded".into(),
                Ok(_) => return true,
                Err(error) => error.to_string(),
            };
            left_out.push(format!("{} is left out: {why}", file.display()));
            false
        });
        let mut report = Report::read(&files)?;
        report.remarks.extend(left_out);
        for episode in &mut report.episodes {
            episode.recording = episode.recording.strip_prefix(&shelf)?.into();
        }
        Ok(report)
    }
}

fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().and_then(|about| about.modified()).ok()
}

/// Otherwise it would count as a fault, for it has no outcome yet.
fn is_being_written(file: &Path) -> bool {
    let age = modified(file).and_then(|at| at.elapsed().ok());
    age.is_some_and(|age| age < WRITTEN_WITHIN) && !is_finished(file)
}

/// Files are read away from the threads that pass on a stop.
async fn on_disk<T: Send + 'static>(
    console: Arc<Console>,
    work: impl FnOnce(&Console) -> Result<T> + Send + 'static,
) -> Answer<T> {
    Ok(tokio::task::spawn_blocking(move || work(&console)).await??)
}

/// The newest first.
pub(super) async fn sessions(State(console): State<Arc<Console>>) -> Answer<Json<Value>> {
    on_disk(console, |console| {
        let shelf = console.shelf()?;
        let below = shelf
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        let mut sessions: Vec<_> = (below.chain([".".into()]))
            .filter_map(|name| {
                let episodes = own_episodes(&within(&shelf, name.as_ref()).ok()?).ok()?;
                Some((
                    episodes.iter().rev().find_map(|file| modified(file))?,
                    name,
                    episodes.len(),
                ))
            })
            .collect();
        sessions.sort();
        let sessions: Vec<_> = sessions
            .iter()
            .rev()
            .map(|(_, name, episodes)| json!({"name": name, "episodes": episodes}))
            .collect();
        Ok(Json(
            json!({"folder": shelf.to_string_lossy(), "sessions": sessions}),
        ))
    })
    .await
}

pub(super) async fn session(
    State(console): State<Arc<Console>>,
    Query(asked): Query<Asked>,
) -> Answer<Json<Value>> {
    on_disk(console, move |console| {
        let report = console.report(&asked.path)?;
        Ok(Json(
            json!({"findings": report.findings(), "report": report}),
        ))
    })
    .await
}

pub(super) async fn report(
    State(console): State<Arc<Console>>,
    Query(asked): Query<Asked>,
) -> Answer<Html<String>> {
    on_disk(console, move |console| {
        Ok(Html(report::html(
            &console.report(&asked.path)?,
            &asked.path.to_string_lossy(),
        )))
    })
    .await
}

pub(super) async fn episode(
    State(console): State<Arc<Console>>,
    Query(asked): Query<Asked>,
) -> Answer<impl IntoResponse> {
    on_disk(console, move |console| {
        let file = console.recording(&asked.path)?;
        let (album, ticks) = console.archive.read(&file)?;
        let (header, flaw) = (&album.header, album.flaw.as_ref());
        let about = json!({
            "synopsis": Synopsis::read(&file)?,
            "joints": header.joints,
            "cameras": header.cameras,
            "rate_hz": header.rate_hz,
            "incomplete": flaw.map(ToString::to_string),
        });
        Ok(Json((about, ticks)).into_response())
    })
    .await
}

pub(super) async fn frame(
    State(console): State<Arc<Console>>,
    Query(asked): Query<Asked>,
) -> Answer<impl IntoResponse> {
    on_disk(console, move |console| {
        let album = console.archive.album(&console.recording(&asked.path)?)?;
        let camera = album
            .header
            .cameras
            .get(asked.camera)
            .context("there is no such camera")?;
        let picture = &album.tick(asked.tick)?.observation.pictures[asked.camera];
        Ok((
            [(CONTENT_TYPE, "image/png")],
            png(camera.size, &picture.rgb)?,
        ))
    })
    .await
}

pub(super) async fn label(
    State(console): State<Arc<Console>>,
    Json(mut options): Json<LabelOptions>,
) -> Answer<()> {
    console.guard.check_may_drive()?;
    let path = options.recording.take().context("name the recording")?;
    let unsaved = on_disk(console.clone(), move |console| {
        let file = console.recording(&path)?;
        match labels::may_add(&file) {
            true => labels::add(&file, &options).and(Ok(None)),
            false => Ok(Some(LabelOptions {
                recording: Some(file),
                ..options
            })),
        }
    });
    if let Some(options) = unsaved.await? {
        console.hub.client()?.send(Command::Label(options)).await?;
    }
    Ok(())
}

/// In a process of its own, which may load any back end, and yields to a daemon on the same cores.
/// An episode ends it.
pub(super) async fn explain(
    State(console): State<Arc<Console>>,
    Query(asked): Query<Asked>,
) -> Answer<Json<Value>> {
    const BUSY: &str = "an episode is running, and needs the machine; ask again after it";
    const LOOK_EVERY: Duration = Duration::from_millis(50);

    let run = async {
        console.guard.check_may_drive()?;
        let _turn = console.archive.explaining.acquire().await?;
        let is_running = || {
            (console.hub.heard().live_status()).is_some_and(|status| status.state == Robot::Running)
        };
        ensure!(!is_running(), BUSY);

        let child = (tokio::process::Command::new("/proc/self/exe"))
            .args(["explain", "--json", &format!("--tick={}", asked.tick)])
            .arg(console.recording(&asked.path)?)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        if let Some(id) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
            setpriority_process(Some(id), LOWEST_PRIORITY)?;
        }
        let started = async {
            while !is_running() {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        let output = tokio::select! {
            output = child.wait_with_output() => output?,
            () = started => bail!(BUSY),
        };
        let found: Value = serde_json::from_slice(&output.stdout)
            .with_context(|| format!("`tactus explain` ended with {}", output.status))?;
        ensure!(
            output.status.success(),
            "{}",
            found["error"].as_str().unwrap_or_default()
        );
        Ok(Json(found))
    };
    Ok(run.await?)
}
