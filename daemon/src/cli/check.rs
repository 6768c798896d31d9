//! `tactus check` and `tactus devices`: is this rig ready, and what is plugged in?

use anyhow::{Result, ensure};
use serde_json::json;
use tactus_drivers::camera::realsense;

use super::output::Output;
use super::run::Args;
use crate::runners::live::preflight;

pub async fn check(args: Args, arm: bool, output: &Output) -> Result<()> {
    let rig = if arm {
        args.rig()?.for_arm_host()?
    } else {
        args.rig()?
    };
    let findings = preflight(&rig).await?;

    let lines: Vec<_> = (findings.iter())
        .map(|finding| {
            let verdict = if finding.ok { "ok" } else { "FAIL" };
            format!("{verdict:6}{:20}{}", finding.check, finding.detail)
        })
        .collect();
    let failures: Vec<_> = (findings.iter().filter(|finding| !finding.ok))
        .map(|finding| finding.check.as_str())
        .collect();

    output.result(
        &json!({"ok": failures.is_empty(), "checks": findings}),
        lines.join("\n"),
    )?;
    ensure!(
        failures.is_empty(),
        "the rig is not ready: see {}",
        failures.join(", ")
    );
    Ok(())
}

pub fn devices(output: &Output) -> Result<()> {
    let cameras = realsense::devices()?;
    let text = match &cameras[..] {
        [] => "no RealSense camera is connected".into(),
        some => some
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join("\n"),
    };
    output.result(&json!({"cameras": cameras}), text)
}
