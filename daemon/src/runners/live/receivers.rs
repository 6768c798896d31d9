//! Lends Zenoh's receiving threads a real-time priority, so that a stop need not wait for a core.
//! One that a flood keeps busy loses it for a while, or it would starve the planner and the recorder.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::threads::{Priority, Threads};

const WINDOW: Duration = Duration::from_millis(20);
/// What the threads may use of each window at that priority, together: half a core.
const ALLOWANCE_NS: u64 = WINDOW.as_nanos() as u64 / 2;
/// Windows until a thread gets its priority back, and between searches for new threads.
const PAUSE: u32 = 50;

#[derive(Debug, Default)]
struct Receiver {
    id: i32,
    /// CPU time in all, and in the last window.
    total_ns: u64,
    recent_ns: u64,
    /// Windows left without priority.
    paused: u32,
    raised: bool,
}

/// Zenoh reads links on threads named `rx-N`, which those named `acc-N` wake.
fn find() -> impl Iterator<Item = i32> {
    let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten();
    tasks.flatten().filter_map(|task| {
        let name = std::fs::read_to_string(task.path().join("comm")).ok()?;
        let id = task.file_name().to_str()?.parse().ok()?;
        (name.starts_with("rx-") || name.starts_with("acc-")).then_some(id)
    })
}

fn task_path(id: i32) -> PathBuf {
    format!("/proc/self/task/{id}").into()
}

fn cpu_time_ns(id: i32) -> Option<u64> {
    let line = std::fs::read_to_string(task_path(id).join("schedstat")).ok()?;
    line.split(' ').next()?.parse().ok()
}

/// Threads that it starts do not inherit the priority.
fn set_raised(id: i32, raised: bool) {
    let (policy, priority) = match raised {
        true => (libc::SCHED_RR, Priority::Receiver),
        false => (libc::SCHED_OTHER, Priority::Normal),
    };
    let parameters = libc::sched_param {
        sched_priority: priority as i32,
    };
    // SAFETY: the call only reads `parameters`. If it fails, nothing has changed.
    #[allow(unsafe_code)]
    unsafe {
        libc::sched_setscheduler(id, policy | libc::SCHED_RESET_ON_FORK, &parameters)
    };
}

/// Pauses the busiest threads, until the others together are within the allowance.
fn ration(receivers: &mut [Receiver]) {
    receivers.sort_by_key(|receiver| receiver.recent_ns);
    let mut used = 0;
    for receiver in receivers {
        receiver.paused = receiver.paused.saturating_sub(1);
        if receiver.paused == 0 {
            used += receiver.recent_ns;
            if used > ALLOWANCE_NS {
                receiver.paused = PAUSE;
            }
        }
    }
}

pub fn spawn(threads: &mut Threads) -> Result<()> {
    if !threads.real_time() {
        return Ok(());
    }

    let (mut receivers, mut window) = (Vec::<Receiver>::new(), 0_u32);
    threads.repeat("receivers", Priority::Rationing, move || {
        if window.is_multiple_of(PAUSE) {
            for id in find() {
                if receivers.iter().all(|known| known.id != id) {
                    receivers.push(Receiver {
                        id,
                        total_ns: cpu_time_ns(id).unwrap_or_default(),
                        ..Receiver::default()
                    });
                }
            }
        }
        window = window.wrapping_add(1);

        receivers.retain_mut(|receiver| {
            let total = cpu_time_ns(receiver.id).inspect(|&total| {
                receiver.recent_ns = total.saturating_sub(receiver.total_ns);
                receiver.total_ns = total;
            });
            // One that cannot be watched must not keep its priority.
            if total.is_none() && receiver.raised && task_path(receiver.id).exists() {
                set_raised(receiver.id, false);
            }
            total.is_some()
        });
        ration(&mut receivers);
        for receiver in &mut receivers {
            let raised = receiver.paused == 0;
            if std::mem::replace(&mut receiver.raised, raised) != raised {
                set_raised(receiver.id, raised);
            }
        }
        std::thread::sleep(WINDOW);
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busiest_threads_lose_their_priority_until_they_have_calmed_down() {
        let mut receivers = [(1, 9), (2, 0), (3, 20), (4, 4)].map(|(id, ms)| Receiver {
            id,
            recent_ns: ms * 1_000_000,
            ..Receiver::default()
        });
        let raised = |receivers: &[Receiver]| -> Vec<_> {
            let raised = receivers.iter().filter(|receiver| receiver.paused == 0);
            raised.map(|receiver| receiver.id).collect()
        };

        for _ in 0..3 * PAUSE {
            ration(&mut receivers);
            assert_eq!(raised(&receivers), [2, 4]);
        }
        receivers.iter_mut().for_each(|each| each.recent_ns = 0);
        (0..PAUSE).for_each(|_| ration(&mut receivers));
        assert_eq!(raised(&receivers).len(), 4);
    }
}
