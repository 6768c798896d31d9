//! Runs franka-rs's slow calls on a thread of their own. It waits for a reply without limit, and
//! it raises the thread that connects to the highest real-time priority.

use std::sync::mpsc;
use std::time::Duration;

use franka::{FrankaError, FrankaResult};
use thread_priority::{
    NormalThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy,
    set_thread_priority_and_policy, thread_native_id,
};

/// How long a robot may take over its handshake.
pub const HANDSHAKE: Duration = Duration::from_secs(3);

/// The result of `call`, unless it takes longer than `patience`. It then ends with its connection.
pub fn within<T: Send + 'static>(
    patience: Duration,
    call: impl FnOnce() -> FrankaResult<T> + Send + 'static,
) -> FrankaResult<T> {
    let (tell, result) = mpsc::channel();
    std::thread::Builder::new()
        .name("franka-connect".into())
        .spawn(move || {
            leave_real_time();
            tell.send(call()).ok();
        })
        .map_err(|error| FrankaError::Network(format!("cannot start a thread: {error}")))?;

    result.recv_timeout(patience).unwrap_or_else(|_| {
        let seconds = patience.as_secs();
        Err(FrankaError::Network(format!("no reply in {seconds} s")))
    })
}

pub fn leave_real_time() {
    // The policy is set first. What can fail is the nice value after it (about 0 on this scale).
    let priority = ThreadPriority::try_from(48).unwrap_or(ThreadPriority::Min);
    let normal = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Other);
    set_thread_priority_and_policy(thread_native_id(), priority, normal).ok();
}
