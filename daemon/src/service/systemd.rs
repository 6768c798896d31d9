//! systemd's notify protocol. Outside a unit, these calls do nothing.

use sd_notify::NotifyState;

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub fn ready() {
    notify(&[NotifyState::Ready, NotifyState::Status("idle")]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// The line for `systemctl status`. A line break would begin another field of the protocol.
pub fn show(status: &str) {
    notify(&[NotifyState::Status(&status.replace('\n', " "))]);
}

/// The seconds after which systemd kills a daemon that has not fed its watchdog.
pub fn watchdog_s() -> Option<f64> {
    sd_notify::watchdog_enabled().map(|timeout| timeout.as_secs_f64())
}

pub fn feed_watchdog() {
    notify(&[NotifyState::Watchdog]);
}
