//! Writes episodes as a LeRobot v3 dataset.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::parquet::{self, Values};
use super::statistics::{Colours, Statistics, of_rows};
use super::video::Encoder;
use crate::recording::{Flaw, Header, Playback, Standing, Synopsis};
use crate::rig::is_name;

const FILES_IN_A_CHUNK: usize = 1000;
/// LeRobot finds a frame by its time in 32 bits, which in a longer video is too coarse.
const SECONDS_IN_A_FILE: f64 = 500.0;
/// Every pixel keeps its colour, and any frame is quick to reach.
const PIXELS: &str = "yuv444p";
const QUALITY: &str = "-crf 12 -g 2 -bf 0";
const STATE: &str = "observation.state";
const ACTION: &str = "action";

struct Episode {
    /// Its place among the dataset's frames.
    frames: Range<usize>,
    task: usize,
    success: bool,
    /// The number of its files, and its first frame in the videos.
    file: usize,
    first_in_video: usize,
    /// In the order of `measured_keys`.
    statistics: Vec<Statistics>,
}

pub struct Dataset {
    destination: PathBuf,
    folder: TempDir,
    /// The first episode's. Every other must have its rate, cameras and joints.
    header: Header,
    episodes: Vec<Episode>,
    tasks: HashMap<String, usize>,
    states: Vec<f32>,
    actions: Vec<f32>,
    colours: Vec<Colours>,
    encoders: Vec<Encoder>,
    files: usize,
    in_video: usize,
}

fn file_name(file: usize, extension: &str) -> String {
    format!(
        "chunk-{:03}/file-{:03}.{extension}",
        file / FILES_IN_A_CHUNK,
        file % FILES_IN_A_CHUNK
    )
}

fn integers(values: impl Iterator<Item = usize>) -> Values {
    Values::Int(values.map(|value| value as i64).collect())
}

/// Where each of `ours` is among `theirs`, if both have the same names.
fn order(ours: &[String], theirs: &[String]) -> Option<Vec<usize>> {
    let places = ours
        .iter()
        .map(|name| theirs.iter().position(|theirs| theirs == name));
    places
        .collect::<Option<_>>()
        .filter(|_| ours.len() == theirs.len() && !ours.is_empty())
}

impl Dataset {
    /// Nothing is at `destination` until `finish`.
    pub fn create(destination: &Path, header: Header) -> Result<Self> {
        let taken = destination.exists()
            && !destination
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_none());
        ensure!(
            !taken,
            "{} is there already; choose a new folder",
            destination.display()
        );
        for camera in &header.cameras {
            ensure!(
                is_name(&camera.name.replace('.', "_")),
                "the camera `{}` cannot name a folder",
                camera.name
            );
        }

        let destination: PathBuf = std::path::absolute(destination)?.components().collect();
        let parent = destination.with_file_name("");
        let folder = (std::fs::create_dir_all(&parent)
            .and_then(|()| super::scratch(0o777).tempdir_in(&parent)))
        .with_context(|| format!("cannot write to {}", parent.display()))?;
        Ok(Self {
            destination,
            folder,
            colours: vec![Colours::default(); header.cameras.len()],
            header,
            episodes: Vec::new(),
            tasks: HashMap::new(),
            states: Vec::new(),
            actions: Vec::new(),
            encoders: Vec::new(),
            files: 0,
            in_video: 0,
        })
    }

    pub fn frames(&self) -> usize {
        self.episodes.last().map_or(0, |episode| episode.frames.end)
    }

    fn video_keys(&self) -> Vec<String> {
        (self
            .header
            .cameras
            .iter()
            .map(|camera| format!("observation.images.{}", camera.name)))
        .collect()
    }

    fn measured_keys(&self) -> impl Iterator<Item = String> {
        [STATE, ACTION]
            .map(String::from)
            .into_iter()
            .chain(self.video_keys())
    }

    fn measure(&self, frames: Range<usize>, colours: &[Colours]) -> Vec<Statistics> {
        let vectors = [
            (&self.states, self.header.joints.len()),
            (&self.actions, self.header.action_names.len()),
        ];
        let vectors = vectors.map(|(values, width)| {
            of_rows(&values[frames.start * width..frames.end * width], width)
        });
        let pictures = colours.iter().map(|colours| colours.describe(frames.len()));
        vectors.into_iter().chain(pictures).collect()
    }

    fn begin_file(&mut self) -> Result<()> {
        self.encoders.drain(..).try_for_each(Encoder::finish)?;
        for (key, camera) in self.video_keys().iter().zip(&self.header.cameras) {
            let path = self
                .folder
                .path()
                .join("videos")
                .join(key)
                .join(file_name(self.files, "mp4"));
            std::fs::create_dir_all(path.with_file_name(""))?;
            let options = format!("-pix_fmt {PIXELS} {QUALITY}");
            self.encoders.push(Encoder::start(
                &path,
                camera.size,
                self.header.rate_hz,
                &options,
            )?);
        }
        (self.files, self.in_video) = (self.files + 1, 0);
        Ok(())
    }

    /// An episode that cannot be read to its end is left out, and its flaw is returned.
    pub fn add(&mut self, synopsis: &Synopsis) -> Result<Option<Flaw>> {
        let mut playback = Playback::open(&synopsis.recording)?;
        let (ours, theirs) = (&self.header, playback.header().clone());
        let raw = |header: &Header| {
            header
                .policy
                .as_ref()
                .is_some_and(|policy| policy.raw_actions)
        };
        let (joints, actions) = order(&ours.joint_names(), &theirs.joint_names())
            .zip(order(&ours.action_names, &theirs.action_names))
            .filter(|_| (ours.rate_hz, &ours.cameras, raw(ours)) == (theirs.rate_hz, &theirs.cameras, raw(&theirs)))
            .with_context(|| {
                format!("{} has another rate, other cameras or other joints than the first episode; export them apart", synopsis.recording.display())
            })?;
        if self.files == 0 || self.in_video as f64 >= SECONDS_IN_A_FILE * self.header.rate_hz {
            self.begin_file()?;
        }

        let (first_in_video, held) = (self.in_video, theirs.action_places());
        let (mut states, mut taken) = (Vec::new(), Vec::new());
        let mut colours = vec![Colours::default(); self.colours.len()];
        for tick in playback.by_ref() {
            let sample = &tick.observation.joints;
            // With no chunk to follow, the arm is told to stay at its setpoint.
            let action = |place: usize| match &tick.response.proposed {
                Some(action) => action[place],
                None => held[place].map_or(0.0, |joint| sample.commanded[joint]),
            };
            states.extend(joints.iter().map(|&place| sample.measured[place] as f32));
            taken.extend(actions.iter().map(|&place| action(place) as f32));
            for (camera, picture) in tick.observation.pictures.iter().enumerate() {
                self.encoders[camera].add(&picture.rgb)?;
                colours[camera].add(&picture.rgb);
            }
            self.in_video += 1;
        }
        if let Some(flaw) = playback.flaw() {
            return Ok(Some(flaw.clone()));
        }

        let (task, next) = (
            synopsis.instruction.clone().or(synopsis.task.clone()),
            self.tasks.len(),
        );
        self.states.append(&mut states);
        self.actions.append(&mut taken);
        for (all, own) in self.colours.iter_mut().zip(&colours) {
            all.include(own);
        }
        let frames = self.frames()..self.frames() + playback.ticks() as usize;
        self.episodes.push(Episode {
            statistics: self.measure(frames.clone(), &colours),
            frames,
            task: *self.tasks.entry(task.unwrap_or_default()).or_insert(next),
            success: synopsis.result == Standing::Success,
            file: self.files - 1,
            first_in_video,
        });
        Ok(None)
    }

    /// `episodes` are those of one file, and the first has this number.
    fn write_frames(&self, first: usize, episodes: &[Episode]) -> Result<()> {
        let frames = episodes[0].frames.start..episodes[episodes.len() - 1].frames.end;
        let rows = || {
            (first..).zip(episodes).flat_map(|(number, episode)| {
                (0..episode.frames.len()).map(move |frame| (number, episode, frame))
            })
        };
        let vectors = |name, values: &[f32], width| {
            let column =
                Values::Float(values[frames.start * width..frames.end * width].into()).named(name);
            // LeRobot keeps a vector of one as a plain number.
            if width == 1 {
                column
            } else {
                column.in_lists_of(&[width])
            }
        };
        let won = |(_, episode, frame): (_, &Episode, _)| {
            episode.success && frame + 1 == episode.frames.len()
        };

        let columns = [
            vectors(STATE, &self.states, self.header.joints.len()),
            vectors(ACTION, &self.actions, self.header.action_names.len()),
            Values::Bool(rows().map(won).collect()).named("next.success"),
            Values::Float(
                rows()
                    .map(|(.., frame)| (frame as f64 / self.header.rate_hz) as f32)
                    .collect(),
            )
            .named("timestamp"),
            integers(rows().map(|(.., frame)| frame)).named("frame_index"),
            integers(rows().map(|(number, ..)| number)).named("episode_index"),
            integers(frames.clone()).named("index"),
            integers(rows().map(|(_, episode, _)| episode.task)).named("task_index"),
        ];
        parquet::write(
            &self
                .folder
                .path()
                .join("data")
                .join(file_name(episodes[0].file, "parquet")),
            &columns,
            None,
        )
    }

    fn write_episodes_and_tasks(&self) -> Result<()> {
        let mut tasks: Vec<_> = self.tasks.keys().cloned().collect();
        tasks.sort_by_key(|task| self.tasks[task]);
        let each = |name: &str, value: fn(&Episode) -> usize| {
            integers(self.episodes.iter().map(value)).named(name)
        };
        let seconds = |name: &str, frame: fn(&Episode) -> usize| {
            Values::Double(
                self.episodes
                    .iter()
                    .map(|episode| frame(episode) as f64 / self.header.rate_hz)
                    .collect(),
            )
            .named(name)
        };
        let place = |prefix: &str| {
            [
                each(&format!("{prefix}/chunk_index"), |episode| {
                    episode.file / FILES_IN_A_CHUNK
                }),
                each(&format!("{prefix}/file_index"), |episode| {
                    episode.file % FILES_IN_A_CHUNK
                }),
            ]
        };

        let mut columns = vec![
            integers(0..self.episodes.len()).named("episode_index"),
            Values::Text(
                self.episodes
                    .iter()
                    .map(|episode| tasks[episode.task].clone())
                    .collect(),
            )
            .named("tasks")
            .in_lists_of(&[1]),
            each("length", |episode| episode.frames.len()),
            each("dataset_from_index", |episode| episode.frames.start),
            each("dataset_to_index", |episode| episode.frames.end),
            each("meta/episodes/chunk_index", |_| 0),
            each("meta/episodes/file_index", |_| 0),
        ];
        columns.extend(place("data"));
        for key in self.video_keys() {
            columns.extend(place(&format!("videos/{key}")));
            columns.push(seconds(
                &format!("videos/{key}/from_timestamp"),
                |episode| episode.first_in_video,
            ));
            columns.push(seconds(&format!("videos/{key}/to_timestamp"), |episode| {
                episode.first_in_video + episode.frames.len()
            }));
        }
        for (place, key) in self.measured_keys().enumerate() {
            let rows: Vec<_> = self
                .episodes
                .iter()
                .map(|episode| &episode.statistics[place])
                .collect();
            columns.extend(Statistics::columns(&key, &rows));
        }
        let meta = self.folder.path().join("meta");
        parquet::write(
            &meta.join("episodes").join(file_name(0, "parquet")),
            &columns,
            None,
        )?;

        let pandas = json!({
            "index_columns": ["task"],
            "columns": [
                {"name": "task_index", "field_name": "task_index", "pandas_type": "int64", "numpy_type": "int64", "metadata": null},
                {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": null},
            ],
        });
        let columns = [
            integers(0..tasks.len()).named("task_index"),
            Values::Text(tasks).named("task"),
        ];
        parquet::write(
            &meta.join("tasks.parquet"),
            &columns,
            Some(pandas.to_string()),
        )
    }

    fn info(&self) -> Value {
        let header = &self.header;
        let rate = if header.rate_hz.fract() == 0.0 {
            json!(header.rate_hz as u32)
        } else {
            json!(header.rate_hz)
        };
        let vector =
            |names: &[String]| json!({"dtype": "float32", "shape": [names.len()], "names": names});
        let mut features =
            json!({STATE: vector(&header.joint_names()), ACTION: vector(&header.action_names)});

        let counters =
            ["frame_index", "episode_index", "index", "task_index"].map(|name| (name, "int64"));
        for (name, kind) in [("next.success", "bool"), ("timestamp", "float32")]
            .into_iter()
            .chain(counters)
        {
            features[name] = json!({"dtype": kind, "shape": [1], "names": null});
        }
        for (key, camera) in self.video_keys().iter().zip(&header.cameras) {
            let [width, height] = camera.size;
            features[key] = json!({
                "dtype": "video", "shape": [height, width, 3], "names": ["height", "width", "channels"],
                "info": {
                    "video.height": height, "video.width": width, "video.channels": 3, "video.fps": rate,
                    "video.codec": "h264", "video.pix_fmt": PIXELS, "is_depth_map": false, "has_audio": false,
                },
            });
        }
        json!({
            "codebase_version": "v3.0",
            "robot_type": header.config["robot"],
            "fps": rate,
            "total_episodes": self.episodes.len(),
            "total_frames": self.frames(),
            "total_tasks": self.tasks.len(),
            "chunks_size": FILES_IN_A_CHUNK,
            "splits": {"train": format!("0:{}", self.episodes.len())},
            "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
            "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
            "features": features,
        })
    }

    pub fn finish(mut self) -> Result<()> {
        ensure!(
            self.frames() > 0,
            "no episode is whole, so there is nothing to export"
        );
        self.encoders.drain(..).try_for_each(Encoder::finish)?;
        let mut first = 0;
        for episodes in self.episodes.chunk_by(|a, b| a.file == b.file) {
            self.write_frames(first, episodes)?;
            first += episodes.len();
        }
        self.write_episodes_and_tasks()?;

        let whole = self.measure(0..self.frames(), &self.colours);
        let statistics = self
            .measured_keys()
            .zip(whole.iter().map(Statistics::json))
            .collect();
        for (file, content) in [
            ("meta/info.json", self.info()),
            ("meta/stats.json", statistics),
        ] {
            std::fs::write(self.folder.path().join(file), format!("{content:#}\n"))?;
        }
        std::fs::rename(self.folder.path(), &self.destination)
            .with_context(|| format!("cannot write {}", self.destination.display()))
    }
}
