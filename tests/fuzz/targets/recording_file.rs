//! Any bytes as a recording. This tests the container: records, chunks, zstd and checksums.

#![no_main]

use std::io::Cursor;

use mcap::records::Record;
use mcap::{Attachment, Compression, WriteOptions};
use tactus_fuzz::recording::{read, written};

/// The same recording as another tool might write it. Without checksums, mutations get through.
fn rewritten(file: &[u8], options: WriteOptions) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    let options = options.calculate_chunk_crcs(false);
    let mut writer = options.create(&mut bytes).unwrap();

    for record in mcap::read::LinearReader::new(file).unwrap() {
        if let Record::Metadata(metadata) = record.unwrap() {
            writer.write_metadata(&metadata).unwrap();
        }
    }
    for message in mcap::MessageStream::new(file).unwrap() {
        writer.write(&message.unwrap()).unwrap();
    }
    let attachment = Attachment {
        log_time: 0,
        create_time: 0,
        name: "note".into(),
        media_type: "text/plain".into(),
        data: b"text".into(),
    };
    writer.attach(&attachment).unwrap();
    writer.finish().unwrap();

    drop(writer);
    bytes.into_inner()
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for file in [written(0), written(2)] {
        let chunks = |compression| WriteOptions::new().compression(compression);
        seeds.push(rewritten(&file, chunks(None).use_chunks(false)));
        seeds.push(rewritten(&file, chunks(None)));
        seeds.push(rewritten(
            &file,
            chunks(Some(Compression::Zstd)).compression_threads(0),
        ));
        seeds.push(file);
    }
    assert!(seeds[4..].iter().all(|seed| read(seed) == 2));
    seeds
}

libfuzzer_sys::fuzz_target!(init: tactus_fuzz::sow(seeds()), |file: &[u8]| {
    read(file);
});
