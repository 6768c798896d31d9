//! Names the valid key or value that is nearest to a mistyped one.

/// Adds it to a message of serde's that lists the valid ones. Other messages stay as they are.
pub fn with_nearest(message: &str) -> String {
    let nearest = || {
        let (_, rest) = (message.rsplit_once("unknown field `"))
            .or_else(|| message.rsplit_once("unknown variant `"))?;
        let (given, valid) = rest.split_once("`, expected ")?;
        let given: String = given.to_lowercase().chars().take(100).collect();
        let likeness = |name: &str| strsim::jaro_winkler(&given, name);
        let names = valid.lines().next()?.split('`').skip(1).step_by(2);
        names.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    };
    match nearest() {
        Some(name) => format!("{}; the nearest is `{name}`", message.trim_end()),
        None => message.into(),
    }
}
