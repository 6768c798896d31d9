//! The controller's system and joint error codes, in words.

use serde_json::Value;

const SUPPORT: &str = "restart the arm, and ask Realman if it returns";
const SUPPLY: &str = "check the arm's power supply";
const SLOWER: &str = "lower the rig's limits";
const NARROWER: &str = "narrow the rig's limits to the controller's";
const GUIDE_BACK: &str = "guide the arm back by hand";
const UNLOAD: &str = "check the payload, and look for an obstacle";
const COOL: &str = "let it cool";

/// A code, its meaning and its fix.
type Entry = (u64, &'static str, &'static str);

const SYSTEM: &[Entry] = &[
    (0x1001, "no link to a joint", SUPPORT),
    (0x1002, "target past a joint limit", NARROWER),
    (0x1003, "unreachable target", "keep away from singularities"),
    (0x1004, "real-time kernel failure", SUPPORT),
    (0x1005, "joint bus failure", SUPPORT),
    (0x1006, "planner failure", SUPPORT),
    (0x1007, "joint overspeed", SLOWER),
    (0x1008, "no link to the tool board", SUPPORT),
    (0x1009, "speed limit passed", SLOWER),
    (0x100A, "acceleration limit passed", SLOWER),
    (0x100B, "a brake did not release", SUPPLY),
    (0x100C, "guided too fast", "guide it more slowly"),
    (0x100D, "collision", UNLOAD),
    (0x1010, "joint disabled", "enable it in the teach pendant"),
    (0x1012, "self-collision", GUIDE_BACK),
    (0x1013, "electronic fence reached", GUIDE_BACK),
    (0x1014, "joint past its soft limit", GUIDE_BACK),
    (0x2001, "gripper failure", "check the gripper and its cable"),
    (0x2005, "tool overcurrent", "check the tool for a jam"),
    (0x5003, "controller too hot", COOL),
    (0x5005, "controller overcurrent", SUPPLY),
    (0x5006, "controller undercurrent", SUPPLY),
    (0x5007, "controller overvoltage", SUPPLY),
    (0x5008, "controller undervoltage", SUPPLY),
    (0x5009, "no link to the real-time layer", SUPPORT),
];

/// Lost frames come first: that code is four bits, which alone mean other things.
const JOINT_BITS: &[Entry] = &[
    (0xF000, "lost frames", SUPPORT),
    (0x0001, "motor control failure", SUPPORT),
    (0x0002, "overvoltage", SUPPLY),
    (0x0004, "undervoltage", SUPPLY),
    (0x0008, "too hot", COOL),
    (0x0010, "failed to start", SUPPLY),
    (0x0020, "encoder failure", SUPPORT),
    (0x0040, "overcurrent", UNLOAD),
    (0x0080, "software failure", SUPPORT),
    (0x0100, "temperature sensor failure", SUPPORT),
    (0x0200, "past its limit", GUIDE_BACK),
    (0x0800, "tracking error", UNLOAD),
    (0x2000, "brake failure", SUPPORT),
    (0x4000, "step in the commands", SLOWER),
];

fn unknown(code: u64) -> Entry {
    (code, "unknown", "look it up in Realman's list of errors")
}

fn words(source: &str, (code, meaning, fix): Entry) -> String {
    format!("{source} error {code:#06X}, {meaning}: {fix}")
}

/// The system errors in any message. Older firmware has `arm_err` and `sys_err`; newer has `err`,
/// as a list or as one code. A code that cannot be read counts as an error.
pub fn system(message: &Value) -> Vec<String> {
    let fields = ["err", "arm_err", "sys_err"].map(|key| message.get(key));
    let codes = fields.into_iter().flatten().flat_map(|field| match field {
        Value::Array(codes) => codes.as_slice(),
        code => std::slice::from_ref(code),
    });

    let describe = |value: &Value| match value.as_u64() {
        Some(0) => None,
        Some(code) => {
            let known = SYSTEM.iter().find(|entry| entry.0 == code);
            Some(words("system", known.copied().unwrap_or(unknown(code))))
        }
        None => Some(format!("unreadable system error {value}: {SUPPORT}")),
    };
    codes.filter_map(describe).collect()
}

/// `joint` counts from 1.
pub fn joint(joint: usize, mut bits: u64, enabled: bool) -> Vec<String> {
    let source = format!("joint{joint}");
    let mut errors = Vec::new();
    for &entry in JOINT_BITS {
        if bits & entry.0 == entry.0 {
            bits &= !entry.0;
            errors.push(words(&source, entry));
        }
    }
    if bits != 0 {
        errors.push(words(&source, unknown(bits)));
    }
    if !enabled {
        errors.push(format!(
            "{source} is disabled: enable it in the teach pendant"
        ));
    }
    errors
}

/// One sentence for all of `errors`, if there are any.
pub fn report(errors: &[String]) -> Option<String> {
    (!errors.is_empty()).then(|| format!("the controller reports {}", errors.join("; ")))
}
