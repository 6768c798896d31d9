//! Any header, messages and outcome, in a container that is always sound.
//!
//! The input is cut at each `SEPARATOR`, so a mutation that adds bytes breaks no length. A part's
//! first byte picks what the rest is: one of `METADATA`, or else a message on one of `TOPICS`.

#![no_main]

use mcap::records::{Record, op};
use tactus_fuzz::recording::{read, written};

const SEPARATOR: u8 = 0xA5;
const METADATA: [&str; 2] = ["tactus.header", "tactus.outcome"];
const TOPICS: [&str; 10] = [
    "/camera/side",
    "/camera/wrist",
    "/joint_states",
    "/joint_setpoints",
    "/joint_commands",
    "/action",
    "/plan",
    "/memory",
    "/events",
    "/tick",
];

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

fn add(file: &mut Vec<u8>, opcode: u8, fields: &[&[u8]]) {
    let body = fields.concat();
    file.push(opcode);
    file.extend_from_slice(&(body.len() as u64).to_le_bytes());
    file.extend_from_slice(&body);
}

fn add_channels(file: &mut Vec<u8>) {
    for (topic, id) in TOPICS.iter().zip(METADATA.len() as u8..) {
        let (topic, encoding) = (sized(topic.as_bytes()), sized(b"cdr"));
        add(
            file,
            op::CHANNEL,
            &[&[id, 0, 0, 0], &topic, &encoding, &sized(b"")],
        );
    }
}

fn container(input: &[u8]) -> Vec<u8> {
    let mut file = mcap::MAGIC.to_vec();
    let parts = input.split(|&byte| byte == SEPARATOR);
    for (&kind, content) in parts.filter_map(<[u8]>::split_first) {
        if let Some(name) = METADATA.get(usize::from(kind)) {
            let map = [sized(b"json"), sized(content)].concat();
            add(
                &mut file,
                op::METADATA,
                &[&sized(name.as_bytes()), &sized(&map)],
            );
        } else {
            add(&mut file, op::MESSAGE, &[&[kind, 0], &[0; 20], content]);
        }
        // The reader passes over all that comes before the header.
        if kind == 0 {
            add_channels(&mut file);
        }
    }

    add(&mut file, op::FOOTER, &[&[0; 20]]);
    file.extend_from_slice(mcap::MAGIC);
    file
}

fn seed(ticks: u32) -> Vec<u8> {
    let file = written(ticks);
    let part = |name: &str, content: &[u8]| {
        let mut kinds = METADATA.iter().chain(&TOPICS);
        let kind = kinds.position(|known| *known == name).unwrap() as u8;
        // Only the digits of a float can hold the separator.
        let content = content
            .iter()
            .map(|&byte| byte + u8::from(byte == SEPARATOR));
        [kind].into_iter().chain(content).collect::<Vec<_>>()
    };

    let mut parts = Vec::new();
    for record in mcap::read::LinearReader::new(&file).unwrap() {
        if let Record::Metadata(record) = record.unwrap() {
            parts.push(part(&record.name, record.metadata["json"].as_bytes()));
        }
    }
    for message in mcap::MessageStream::new(&file).unwrap() {
        let message = message.unwrap();
        parts.push(part(&message.channel.topic, &message.data));
    }

    let seed = parts.join(&SEPARATOR);
    assert_eq!(read(&container(&seed)), ticks);
    seed
}

libfuzzer_sys::fuzz_target!(
    init: tactus_fuzz::sow([0, 1, 2].map(seed)),
    |input: &[u8]| {
        read(&container(input));
    }
);
