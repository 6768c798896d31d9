//! Recordings that lose ticks, or that are cut short or corrupt.

use std::path::Path;

use mcap::records::op;
use tactus::config::Config;
use tactus::messages::Outcome;
use tactus::recording::{
    Header, Observation, Reader, Response, Synopsis, TickRecord, TickTimes, Writer,
};
use tactus::rig::Rig;
use tactus_drivers::clock::Stamp;
use tactus_drivers::sim::{Model, Task};
use tactus_models::CameraSpec;

/// Records these ticks of an episode of `total`, one a second.
fn write(path: &Path, ticks: &[u32], total: u32) {
    write_with(path, &[], ticks, total);
}

/// Only the header has the cameras. No tick has a picture.
fn write_with(path: &Path, cameras: &[CameraSpec], ticks: &[u32], total: u32) {
    let rig = Rig::new(Config::simulator(Task::Recall, Model::Franka)).unwrap();
    let mut writer = Writer::create(path, Header::new(&rig, 1.0, cameras)).unwrap();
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

fn read(path: &Path) -> Vec<TickRecord> {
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
        if let Ok(synopsis) = Synopsis::read(&path) {
            assert_eq!(synopsis.ticks as usize, ticks.len());
            assert!(synopsis.fault || ticks.len() == 4);
        }
        counts.push(ticks.len());
    }
    counts.dedup();
    assert_eq!(counts, [0, 1, 2, 3, 4]);
}

/// Why the file cannot be read to its end. Finding that out must take little memory.
fn refusal(path: &Path) -> String {
    let read_all = || {
        let mut reader = Reader::open(path)?;
        while reader.next_tick()?.is_some() {}
        anyhow::Ok(())
    };
    let error = read_all().unwrap_err();

    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut peak = status
        .split_whitespace()
        .skip_while(|word| *word != "VmHWM:");
    assert!(peak.nth(1).unwrap().parse::<u32>().unwrap() < 256 << 10);
    format!("{error:#}")
}

fn refusal_of(records: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [mcap::MAGIC, records].concat()).unwrap();
    refusal(file.path())
}

fn record(opcode: u8, body: &[u8]) -> Vec<u8> {
    [&[opcode][..], &(body.len() as u64).to_le_bytes(), body].concat()
}

/// A chunk that claims to unpack to `size` bytes.
fn chunk(size: u64, checksum: u32, compression: &str, data: &[u8]) -> Vec<u8> {
    let fields: [&[u8]; _] = [
        &[0; 16],
        &size.to_le_bytes(),
        &checksum.to_le_bytes(),
        &(compression.len() as u32).to_le_bytes(),
        compression.as_bytes(),
        &(data.len() as u64).to_le_bytes(),
        data,
    ];
    record(op::CHUNK, &fields.concat())
}

#[test]
fn length_in_a_file_is_not_allocated_before_its_bytes_are_there() {
    let long = 1_u64 << 30;
    for (records, says) in [
        (
            [&[op::MESSAGE][..], &long.to_le_bytes()].concat(),
            "ended in the middle",
        ),
        (record(op::METADATA, &[0xFF; 4]), "longer than its record"),
        (chunk(long, 1, "zstd", &[0; 8]), "claims to hold"),
        (chunk(long, 1, "zstd", &[0; 40_000]), "chunk is damaged"),
    ] {
        let refusal = refusal_of(&records);
        assert!(refusal.contains(says), "{refusal}");
    }
}

#[test]
fn record_cannot_reach_beyond_its_chunk() {
    let inner = record(op::MESSAGE, &[0; 30]);
    let refusal = refusal_of(&[chunk(39, 0, "", &inner[..20]), inner].concat());

    assert!(refusal.contains("chunk is damaged"), "{refusal}");
}

#[test]
fn broken_record_of_a_kind_that_episodes_do_not_use_is_passed_over() {
    let refusal = refusal_of(&record(op::ATTACHMENT, &[0; 32]));

    assert!(refusal.contains("ended in the middle"), "{refusal}");
}

#[test]
fn chunk_with_a_wrong_checksum_gives_none_of_its_ticks() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checksum.mcap");
    write(&path, &[0, 1], 2);

    // The checksum comes just before the length of the compression's name.
    let mut bytes = std::fs::read(&path).unwrap();
    let name = bytes
        .windows(8)
        .position(|bytes| bytes == b"\x04\0\0\0zstd");
    bytes[name.unwrap() - 1] ^= 1;
    std::fs::write(&path, bytes).unwrap();

    assert!(read(&path).is_empty());
    assert!(refusal(&path).contains("CRC"));
}

#[test]
fn cameras_of_the_header_must_fit_a_recording_and_be_in_each_tick() {
    let folder = tempfile::tempdir().unwrap();
    for (side, says) in [(u32::MAX, "too large"), (8, "0 frames for 1 cameras")] {
        let camera = CameraSpec {
            name: "side".into(),
            source: [8, 8],
            crop: [0, 0, 8, 8],
            size: [side; 2],
        };
        let path = folder.path().join(format!("{side}.mcap"));
        write_with(&path, &[camera], &[0], 1);

        let refusal = refusal(&path);
        assert!(refusal.contains(says), "{refusal}");
    }
}
