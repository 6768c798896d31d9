//! The buffers that a GPU uses, with the host's memory in the device's place.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tactus_models::{Backend, Bundle, Extent, Policy, Threads, Transfer, noise};

/// Counts the bytes that it copies.
#[derive(Default)]
struct Counting(AtomicUsize);

#[allow(unsafe_code)]
impl Transfer for Counting {
    unsafe fn copy(&self, to: *mut u8, from: *const u8, bytes: usize) -> tactus_models::Result<()> {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        // SAFETY: the caller vouches for both ranges, and they are different buffers.
        unsafe { std::ptr::copy_nonoverlapping(from, to, bytes) };
        Ok(())
    }

    fn finish(&self) -> tactus_models::Result<()> {
        Ok(())
    }
}

/// The features, a snapshot and a chunk of one step.
fn step(policy: &mut Policy, bundle: &Bundle, step: u32) -> (Vec<f32>, Vec<f32>, Vec<Vec<f64>>) {
    let manifest = &bundle.manifest;
    let images: Vec<Vec<u8>> = (manifest.cameras.iter())
        .map(|camera| noise(1, step, camera.prepared_len()))
        .map(|values| values.iter().map(|x| (128.0 + 40.0 * x) as u8).collect())
        .collect();

    let Policy {
        observer, planner, ..
    } = policy;
    observer.encode(&images, &manifest.state.offset).unwrap();
    observer.remember(step).unwrap();
    let (input, noise) = (
        observer.plan_input(&images),
        noise(2, step, planner.noise_len()),
    );
    (
        observer.features(),
        observer.snapshot(step.saturating_sub(2) as usize).unwrap(),
        planner
            .plan(&input, &noise, &manifest.action.offset)
            .unwrap(),
    )
}

#[test]
fn staged_buffers_give_the_hosts_results_and_copy_no_more_as_memory_grows() {
    let host = tactus::onnx_runtime::load(Backend::Cpu).unwrap();
    let transfer = Arc::new(Counting::default());
    let staged = host.clone().staged_through(transfer.clone());

    for name in ["recat-recall", "memoact-recall"] {
        let bundle = Bundle::built_in(name).unwrap();
        let [mut theirs, mut ours] = [&host, &staged].map(|runtime| {
            Policy::load(runtime, &bundle, Threads::default(), Extent::Whole).unwrap()
        });

        for _episode in 0..2 {
            ours.observer.settle().unwrap();
            ours.planner.settle().unwrap();
            let mut copied = Vec::new();
            for number in 0..41 {
                assert_eq!(
                    step(&mut ours, &bundle, number),
                    step(&mut theirs, &bundle, number)
                );
                copied.push(transfer.0.swap(0, Ordering::Relaxed));
            }
            assert_eq!(copied[40], copied[4], "{name}");

            let (snapshot, ledger) = (
                theirs.observer.snapshot(0).unwrap(),
                theirs.observer.ledger(),
            );
            step(&mut ours, &bundle, 99);
            ours.observer.reset();
            ours.observer.restore(&snapshot, &ledger).unwrap();
            assert_eq!(step(&mut ours, &bundle, 41), step(&mut theirs, &bundle, 41));

            ours.observer.reset();
            theirs.observer.reset();
            assert_eq!(
                ours.observer.snapshot(0).unwrap(),
                theirs.observer.snapshot(0).unwrap()
            );
        }
    }
}
