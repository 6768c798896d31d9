//! Recordings that lose ticks, or that are cut short.

use std::path::Path;

use tactus::config::Config;
use tactus::messages::Outcome;
use tactus::recording::{
    Header, Observation, Reader, RecordedTick, Response, TickRecord, TickTimes, Writer,
};
use tactus::rig::Rig;
use tactus_drivers::clock::Stamp;
use tactus_drivers::sim::Task;

/// Records these ticks of an episode of `total`, one a second.
fn write(path: &Path, ticks: &[u32], total: u32) {
    let rig = Rig::new(Config::simulator(Task::Recall)).unwrap();
    let mut writer = Writer::create(path, Header::new(&rig, 1.0, &[])).unwrap();
    for &tick in ticks {
        let mut observation = Observation {
            instant: Stamp(0).plus(f64::from(tick + 1)),
            ..Observation::default()
        };
        observation.joints.measured = vec![tick.into(); 8];
        observation.joints.commanded = vec![0.0; 8];
        let (response, times) = (Response::default(), TickTimes::default());
        writer
            .write(TickRecord {
                tick,
                observation,
                response,
                times,
                command_dropped: false,
            })
            .unwrap();
    }
    writer
        .finish(&Outcome {
            ticks: total,
            ..Outcome::default()
        })
        .unwrap();
}

fn read(path: &Path) -> Vec<RecordedTick> {
    let Ok(mut reader) = Reader::open(path) else {
        return Vec::new();
    };
    std::iter::from_fn(|| reader.next_tick().ok().flatten()).collect()
}

#[test]
fn lost_ticks_are_declared() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("gap.mcap");
    write(&path, &[0, 1, 5], 6);

    assert_eq!(
        read(&path)[2].response.events,
        [serde_json::json!({"event": "gap", "first": 2, "last": 4})]
    );
}

#[test]
fn file_cut_at_any_byte_gives_its_whole_ticks_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cut.mcap");
    write(&path, &[0, 1, 2, 3], 4);
    let bytes = std::fs::read(&path).unwrap();

    let mut counts = Vec::new();
    for length in 0..bytes.len() {
        std::fs::write(&path, &bytes[..length]).unwrap();
        let ticks = read(&path);
        assert!(
            (ticks.iter().zip(0..))
                .all(|(tick, n)| tick.observation.joints.measured == [f64::from(n); 8])
        );
        counts.push(ticks.len());
    }
    counts.dedup();
    assert_eq!(counts, [0, 1, 2, 3, 4]);
}
