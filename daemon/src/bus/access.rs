//! The roles, as Zenoh's access control: whatever no rule here allows is denied.
//!
//! A local link may do anything, since the operating system has decided who gets one.

use serde_json::{Value, json};

use super::{Keys, key};
use crate::rig::{ArmDriver, CameraDriver, Rig};

const EVERYTHING: [&str; 6] = [
    "put",
    "delete",
    "query",
    "reply",
    "declare_subscriber",
    "declare_queryable",
];

/// A direction as the daemon sees it, kinds of message, and keys.
type Rule = (&'static str, &'static [&'static str], Vec<String>);

/// The keys that arms and cameras of the kind `zenoh` publish, and those that they listen to.
fn device_keys(rig: &Rig) -> (Vec<String>, Vec<String>) {
    let (mut states, mut commands) = (Vec::new(), Vec::new());
    for arm in &rig.arms {
        if let ArmDriver::Zenoh(arm) = &arm.driver {
            states.push(arm.state_key.clone());
            commands.push(arm.command_key.clone());
            commands.extend(
                arm.gripper
                    .iter()
                    .map(|gripper| gripper.command_key.clone()),
            );
        }
    }
    for camera in rig.cameras.values() {
        if let CameraDriver::Zenoh(camera) = &camera.driver {
            states.push(camera.key.clone());
        }
    }
    (states, commands)
}

pub(super) fn control(rig: &Rig) -> Value {
    let (config, access) = (&rig.config, &rig.config.access);
    let (own, any) = (Keys::new(&config.robot), Keys::new("*"));
    let keys = |names: &[&str]| names.iter().map(|name| own.key(name)).collect::<Vec<_>>();
    let all = || vec!["**".to_owned()];
    let (states, commands) = device_keys(rig);

    let streams = [
        key::STATUS,
        key::JOINT_STATES,
        key::JOINT_COMMANDS,
        key::TICKS,
        "camera/*",
        "input/*",
    ];
    let watch: Vec<Rule> = vec![
        ("ingress", &["declare_subscriber"], all()),
        (
            "egress",
            &["declare_subscriber", "declare_queryable"],
            all(),
        ),
        ("egress", &["put"], keys(&streams)),
        ("ingress", &["query"], vec![any.key(key::STATUS)]),
        ("egress", &["reply"], keys(&[key::STATUS, "cmd/*"])),
    ];
    let stop: Vec<Rule> = vec![("ingress", &["put", "query"], vec![any.key("cmd/stop")])];
    let drive: Vec<Rule> = vec![
        (
            "ingress",
            &["put", "query"],
            keys(&["cmd/*", key::HEARTBEAT]),
        ),
        ("ingress", &["put"], states),
        ("egress", &["put"], commands),
    ];
    let hold: Vec<Rule> = vec![
        ("ingress", &["put"], keys(&[key::HOLD, key::JOINT_COMMANDS])),
        ("egress", &["put"], keys(&[key::BULLETIN])),
    ];
    let local: Vec<Rule> = vec![
        ("ingress", &EVERYTHING, all()),
        ("egress", &EVERYTHING, all()),
    ];

    let holders = (config.arm_host.as_ref())
        .filter(|_| rig.remote_arms().is_none())
        .map_or(&[][..], |host| &host.holders);
    let roles = [
        (
            "cert_common_names",
            [&access.watch[..], &access.stop, &access.drive, holders].concat(),
            watch,
        ),
        (
            "cert_common_names",
            [&access.stop[..], &access.drive].concat(),
            stop,
        ),
        ("cert_common_names", access.drive.clone(), drive),
        ("cert_common_names", holders.to_vec(), hold),
        (
            "link_protocols",
            vec!["tcp".into(), "unixsock-stream".into()],
            local,
        ),
    ];

    // Zenoh refuses an empty list, and would take a missing one for everybody.
    let (mut rules, mut subjects, mut policies) = (Vec::new(), Vec::new(), Vec::new());
    for (property, members, allowed) in roles.into_iter().filter(|role| !role.1.is_empty()) {
        let subject = subjects.len().to_string();
        subjects.push(json!({"id": subject, property: members}));

        for (flow, messages, keys) in allowed.into_iter().filter(|rule| !rule.2.is_empty()) {
            let id = rules.len().to_string();
            policies.push(json!({"rules": [id], "subjects": [subject]}));
            rules.push(json!({
                "id": id, "permission": "allow", "flows": [flow], "messages": messages, "key_exprs": keys,
            }));
        }
    }
    json!({
        "enabled": true, "default_permission": "deny",
        "rules": rules, "subjects": subjects, "policies": policies,
    })
}
