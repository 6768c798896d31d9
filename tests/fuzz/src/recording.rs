//! A small recording to start from, and as much of a replay as needs no model.

use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;

use serde_json::json;
use tactus::control::budget::Pacing;
use tactus::control::episode::{Chunk, Episode};
use tactus::messages::Outcome;
use tactus::recording::{
    Header, Observation, Picture, Platform, Playback, PolicyHeader, Reader, Response, Synopsis,
    TickRecord, Writer, snapshots,
};
use tactus::runners::comparison::{Tolerance, compare};
use tactus_drivers::clock::Stamp;
use tactus_models::{Bundle, Consolidation, Manifest};

use crate::servo::RIG;

/// A demo's, with images of two pixels.
static MANIFEST: LazyLock<Manifest> = LazyLock::new(|| {
    let mut manifest = Bundle::built_in("recat-recall").unwrap().manifest;
    for camera in &mut manifest.cameras {
        camera.size = [2, 1];
    }
    manifest
});

fn header() -> Header {
    let mut header = Header::new(&RIG, MANIFEST.timing.rate_hz, &MANIFEST.cameras);
    // The smaller the seed, the more mutations land on a field that matters.
    (header.config, header.instruction) = (json!(null), None);
    header.joints.truncate(1);
    header.action_names.truncate(1);

    header.policy = Some(PolicyHeader {
        name: "p".into(),
        hash: "0".into(),
        bundle: "b".into(),
        pacing: Pacing {
            delay_ticks: 1,
            ..Pacing::default()
        },
        memory: true,
        raw_actions: false,
        timing: None,
        platform: Platform {
            tactus: "0".into(),
            backend: "cpu".into(),
            onnx_runtime: "0".into(),
            cpu: "0".into(),
        },
    });
    header
}

/// A file as the daemon writes it. Its second tick has a message on every topic.
pub fn written(ticks: u32) -> Vec<u8> {
    let joints = || vec![0.5];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("seed.mcap");
    let mut writer = Writer::create(&path, header()).unwrap();

    for tick in 0..ticks {
        let picture = Picture {
            captured: Stamp(0),
            reused: false,
            rgb: vec![7; 6],
            with_depth: None,
        };
        let mut observation = Observation {
            instant: Stamp(0).plus(tick.into()),
            pictures: vec![picture; MANIFEST.cameras.len()],
            ..Observation::default()
        };
        (observation.joints.measured, observation.joints.commanded) = (joints(), joints());

        let full = (tick == 1).then(|| Response {
            arrived: Some(Chunk {
                episode: 0,
                tick: 0,
                actions: vec![joints(); 2],
            }),
            proposed: Some(joints()),
            sent: vec![joints()],
            features: vec![0.5],
            memory: Some(vec![0.5]),
            bookmark: Some(json!({})),
            consolidations: vec![Consolidation::default()],
            ..Response::default()
        });
        let record = TickRecord {
            tick,
            observation,
            response: full.unwrap_or_default(),
            times: Default::default(),
            command_dropped: false,
        };
        writer.write(record).unwrap();
    }

    let outcome = Outcome {
        ticks,
        ..Outcome::default()
    };
    writer.finish(&outcome).unwrap();
    std::fs::read(path).unwrap()
}

/// Counts the ticks of `file`. Each must be what its header says, since replay indexes by that.
pub fn read(file: &[u8]) -> u32 {
    static SCRATCH: LazyLock<std::fs::File> = LazyLock::new(|| tempfile::tempfile().unwrap());
    SCRATCH.write_all_at(file, 0).unwrap();
    SCRATCH.set_len(file.len() as u64).unwrap();

    let path = format!("/proc/self/fd/{}", SCRATCH.as_raw_fd());
    let Ok(mut reader) = Reader::open(Path::new(&path)) else {
        return 0;
    };
    Synopsis::read(Path::new(&path)).ok();
    let playback = Playback::open(Path::new(&path)).unwrap();
    let found = snapshots::<serde_json::Value>(&playback, u32::MAX).unwrap();
    found.into_iter().for_each(drop);

    let header = reader.header.clone();
    let mut episode = (header.policy.as_ref())
        .map(|policy| Episode::new(header.episode, MANIFEST.timing, policy.pacing));
    let exact = Tolerance::new(&MANIFEST, true);
    let (mut ticks, mut last) = (0, Response::default());

    while let Ok(Some(tick)) = reader.next_tick() {
        let (observation, response) = (tick.observation, tick.response);
        assert_eq!(observation.joints.measured.len(), header.joints.len());
        assert_eq!(observation.joints.commanded.len(), header.joints.len());
        assert_eq!(observation.pictures.len(), header.cameras.len());

        if let Some(episode) = &mut episode {
            if let Some(chunk) = &response.arrived {
                episode.deliver(chunk);
            }
            episode.step().ok();
        }

        assert_eq!(compare(&response, &response, &exact), None);
        compare(&last, &response, &exact);
        (ticks, last) = (ticks + 1, response);
    }
    ticks
}
