//! Bad configs and bundles are refused by name, before any device is opened.

use tactus_tests::Lab;

fn replace(from: &str, to: &str) -> impl FnOnce(String) -> String {
    move |text| {
        assert!(text.contains(from), "no `{from}` to replace");
        text.replacen(from, to, 1)
    }
}

/// Replaces the first number of the array `key` in `table`.
fn first_entry(table: &str, key: &str, value: &str) -> impl FnOnce(String) -> String {
    move |mut text| {
        let table = text.find(&format!("[{table}]")).unwrap();
        let start = table + text[table..].find(&format!("{key} = [")).unwrap() + key.len() + 4;
        let end = start + text[start..].find(',').unwrap();
        text.replace_range(start..end, value);
        text
    }
}

#[track_caller]
fn assert_run_refused(lab: &Lab, words: &[&str]) {
    assert_eq!(
        lab.tactus("run --config rig.toml").refused(words).code,
        Some(78)
    );
    assert!(!lab.path("sessions").exists());
}

#[track_caller]
fn assert_bundle_refused(edit: impl FnOnce(String) -> String, words: &[&str]) {
    let lab = Lab::default();
    lab.write_rig(replace("demo = \"recat-recall\"", "bundle = \"bundle\""));
    lab.write_bundle(edit);
    assert_run_refused(&lab, words);
}

#[test]
fn bad_config_names_the_field_and_the_fix() {
    let limits = |line| format!("[arms.main.limits]\n{line}\n[cameras.side]");
    let base = |y: f64| format!("base = {{ position = [0, {y}, 0], yaw_rad = 0 }}");
    let second_arm = |first: &str, second: &str| {
        format!(
            "{first}\n[arms.other]\nkind = \"sim\"\nhome = [0, -0.3, 0, -2.2, 0, 1.9, 0]\n{second}\n\
             workspace = {{ min = [-0.4, -0.6, 0], max = [0.9, 0.6, 1.1] }}\n[cameras.side]"
        )
    };
    let cases: &[(&str, &str, &[&str])] = &[
        (
            "gripper =",
            "griper =",
            &["line 9", "unknown field `griper`", "nearest is `gripper`"],
        ),
        (
            "robot = \"sim\"",
            "robot = \"a/*\"",
            &["robot", "letters, digits"],
        ),
        ("robot = \"sim\"", "", &["missing field `robot`"]),
        (
            "[policy]",
            "[policy]\nrate_hz = 30",
            &["unknown field `rate_hz`"],
        ),
        (
            "[policy]",
            "[policy]\nbundle = \"b\"",
            &["policy", "either"],
        ),
        (
            "[policy]",
            "[policy]\ndelay_ticks = 9",
            &["policy.delay_ticks", "at most", "= 4"],
        ),
        (
            Lab::ENDPOINT,
            "unixsock-stream/rig.toml",
            &["zenoh.listen", "not a socket"],
        ),
        (
            "kind = \"sim\"",
            "kind = \"franka\"",
            &["arms.main.franka", "is missing"],
        ),
        ("view = \"side\"", "", &["cameras.side.view", "is missing"]),
        (
            "view = \"side\"",
            "view = \"side\"\nzenoh.key = \"a\"",
            &["cameras.side.zenoh", "another `kind`"],
        ),
        (
            "[cameras.side]",
            "[safety]\nspeed_scale = 2\n[cameras.side]",
            &["safety.speed_scale", "to 1"],
        ),
        (
            "[cameras.side]",
            "poses.park = [0, 1.7, 0, -2, 0, 2, 0]\n[cameras.side]",
            &["arms.main.poses.park", "outside its workspace"],
        ),
        (
            "[cameras.side]",
            &second_arm("", ""),
            &["arms.main.base", "where each stands"],
        ),
        (
            "[cameras.side]",
            &second_arm(&base(0.0), &base(1.1)),
            &["arms.other.workspace", "overlaps arms.main"],
        ),
        (
            "[cameras.side]",
            &second_arm(&base(0.0), &base(1.3)),
            &["`joint1` names two joints"],
        ),
        ("recat-recall", "nope", &["policy.demo", "recat-recall"]),
        (
            Lab::ENDPOINT,
            "tcp/0.0.0.0:7447",
            &["zenoh.listen", "not local"],
        ),
        (
            Lab::ENDPOINT,
            "tls/127.0.0.1:7447",
            &["zenoh.listen", "quic/IP:PORT"],
        ),
        (
            Lab::ENDPOINT,
            "quic/127.0.0.1:7447",
            &["access.credentials", "tactus certify"],
        ),
        (
            Lab::ENDPOINT,
            "quic/127.0.0.1:7447#enable_mtls=false",
            &["zenoh.listen", "`#`"],
        ),
        (
            "[zenoh]",
            "[arm_host]\nendpoint = \"tcp/0.0.0.0:7448\"\n[zenoh]",
            &["arm_host.endpoint", "not local"],
        ),
        (
            "[zenoh]",
            "[metrics]\nlisten = \"0.0.0.0:9464\"\n[zenoh]",
            &["metrics.listen", "loopback"],
        ),
        (
            "[recording]",
            "[recording]\nbudget_gb = nan",
            &["recording.budget_gb"],
        ),
        ("[recording]", "[Recordings]", &["nearest is `recording`"]),
        (
            "kind = \"sim\"",
            "kind = \"Franca\"",
            &["nearest is `franka`"],
        ),
        ("1.9, 0.785]", "1.9]", &["arms.main.home", "7 joints"]),
        ("-2.2,", "-3.1,", &["arms.main.home", "joint4 is at -3.100"]),
        ("-2.2,", "nan,", &["arms.main.home", "joint4 is at NaN"]),
        (
            "0.6, 1.1]",
            "0.6, 0.5]",
            &["arms.main.home", "outside its workspace"],
        ),
        ("0.6, 1.1]", "0.6, nan]", &["arms.main.workspace", "below"]),
        (
            "[cameras.side]",
            &limits("velocity = [1, 1, 9, 1, 1, 1, 1]"),
            &["limits.velocity", "joint3 has 9", "2.175"],
        ),
        (
            "[cameras.side]",
            &limits("max = [3, 1, 1, -1, 1, 2, 1]"),
            &["limits.max", "joint1 has 3"],
        ),
        (
            "[cameras.side]",
            &limits("jerk = [0, 1, 1, 1, 1, 1, 1]"),
            &["limits.jerk", "joint1 has 0"],
        ),
        (
            "[cameras.wrist]",
            "[cameras.hand]",
            &["add [cameras.wrist]"],
        ),
        (
            "size = [256, 192]",
            "size = [640, 480]",
            &["cameras.side.size", "[256, 192]"],
        ),
        ("fps = 30", "fps = 10", &["cameras.side.fps", "rate_hz, 15"]),
        (
            "gripper = \"gripper\"",
            "gripper = \"hand\"",
            &["state.names has `gripper`", "hand"],
        ),
        (
            "task = \"recall\"",
            "task = \"juggle\"",
            &["juggle", "recall"],
        ),
        (
            "dir = \"sessions\"",
            "dir = \"rig.toml\"",
            &["recording.dir", "cannot record"],
        ),
    ];

    for (from, to, words) in cases {
        let lab = Lab::default();
        lab.write_rig(replace(from, to));
        assert_run_refused(&lab, words);
    }
    assert_run_refused(&Lab::default(), &["rig.toml", "No such file"]);
}

#[test]
fn missing_renamed_zero_or_nan_statistics_fail_the_load_by_name() {
    assert_bundle_refused(
        replace("scale = [", "std = ["),
        &["unknown field `std`", "`scale`"],
    );
    assert_bundle_refused(
        |mut text| {
            let start = text.find("offset = [").unwrap();
            text.replace_range(start..=start + text[start..].find(']').unwrap(), "");
            text
        },
        &["missing field `offset`"],
    );
    assert_bundle_refused(
        first_entry("state", "scale", "0.0"),
        &["state.scale", "joint1", "above 0"],
    );
    assert_bundle_refused(
        first_entry("action", "scale", "nan"),
        &["action.scale", "joint1 has NaN"],
    );
    assert_bundle_refused(
        first_entry("action", "offset", "inf"),
        &["action.offset", "finite"],
    );
    assert_bundle_refused(
        first_entry("state", "scale", "1.0, 1.0"),
        &["state.scale", "9 entries"],
    );
}

#[test]
fn unknown_key_in_a_bundle_names_the_nearest() {
    for (from, to) in [
        ("horizon", "horizont"),
        ("crop", "cropp"),
        ("\nsteps", "\nstep"),
    ] {
        let nearest = format!("nearest is `{}`", from.trim());
        assert_bundle_refused(
            replace(&format!("{from} ="), &format!("{to} =")),
            &[&nearest],
        );
    }
}

#[test]
fn statistics_that_differ_from_training_are_caught_by_the_reference_episode() {
    assert_bundle_refused(
        first_entry("state", "offset", "0.5"),
        &["step 0", "feature.", "PyTorch"],
    );
    assert_bundle_refused(
        first_entry("action", "offset", "0.5"),
        &["actions differs", "PyTorch"],
    );
}

#[test]
fn horizon_rate_units_joints_or_cameras_that_differ_are_refused() {
    assert_bundle_refused(
        replace("horizon = 16", "horizon = 12"),
        &["timing.horizon", "[1, 12, 8]"],
    );
    assert_bundle_refused(
        replace("rate_hz = 15.0", "rate_hz = 60.0"),
        &["fps", "rate_hz, 60"],
    );
    assert_bundle_refused(
        replace("rate_hz = 15.0", "rate_hz = 10"),
        &["timing.rate_hz", "trained with 15"],
    );
    assert_bundle_refused(
        |text| {
            text.replace("joint1", "x")
                .replace("joint2", "joint1")
                .replace("\"x\"", "\"joint2\"")
        },
        &["state.names", "trained with"],
    );
    assert_bundle_refused(replace("execute = 4", "execute = 16"), &["timing.execute"]);
    assert_bundle_refused(
        replace("max_steps = 450", "max_steps = 3"),
        &["timing.max_steps"],
    );
    assert_bundle_refused(
        replace("rate_hz = 15.0", "rate_hz = 0.0"),
        &["timing.rate_hz"],
    );
    assert_bundle_refused(
        replace("\"rad\"", "\"deg\""),
        &["state.units", "joint1 in `deg`"],
    );
    assert_bundle_refused(
        replace("\"joint1\"", "\"elbow\""),
        &["state.names has `elbow`"],
    );
    assert_bundle_refused(
        replace("\"joint1\"", "\"joint2\""),
        &["state.names", "twice"],
    );
    assert_bundle_refused(
        replace("\"absolute\"", "\"torque\""),
        &["torque", "`absolute`"],
    );
    assert_bundle_refused(
        replace("\"absolute\"", "\"velocity\""),
        &["action.kind", "trained with \"absolute\""],
    );
    assert_bundle_refused(
        first_entry("[cameras]", "size", "32"),
        &["image.side", "cameras.size"],
    );
    assert_bundle_refused(
        first_entry("[cameras]", "crop", "9"),
        &["cameras.side.crop"],
    );
}

#[test]
fn newer_format_and_paths_that_leave_the_folder_are_refused() {
    assert_bundle_refused(
        replace("format = 1", "format = 2\nnew = 1"),
        &["format 1, not 2", "upgrade"],
    );
    assert_bundle_refused(
        replace("[files]", "[files]\n\"../x\" = \"\""),
        &["`../x` leaves"],
    );
    assert_bundle_refused(
        replace("= \"encode.onnx\"", "= \"../rig.toml\""),
        &["no SHA-256"],
    );
}

#[test]
fn altered_or_missing_file_is_named() {
    let lab = Lab::default();
    lab.write_bundle(|manifest| manifest);
    lab.tactus("verify bundle").ok();

    std::fs::write(lab.path("bundle/denoise.onnx"), b"cut").unwrap();
    lab.tactus("verify bundle")
        .refused(&["denoise.onnx", "altered or cut short"]);
    std::fs::remove_file(lab.path("bundle/encode.onnx")).unwrap();
    lab.tactus("verify bundle")
        .refused(&["encode.onnx", "No such file"]);
}

#[test]
fn files_saved_on_windows_with_other_spacing_and_accents_read_as_clean_ones() {
    let retyped = |text: String| {
        let spaced = text
            .replace(" = ", "\t=  ")
            .replace(", ", " ,")
            .replace('\n', " \r\n\t");
        format!("\u{feff}# réglé\r\n{spaced}")
    };
    let mut lab = Lab::default();
    lab.write_bundle(|manifest| manifest);
    let clean = lab.tactus("verify bundle").ok();

    lab.write_bundle(retyped);
    assert_eq!(lab.tactus("verify bundle").ok(), clean);

    std::fs::rename(lab.path("bundle"), lab.path("modèle été")).unwrap();
    lab.write_rig(|rig| {
        let rig = rig.replace("demo = \"recat-recall\"", "bundle = \"modèle été\"");
        retyped(rig.replace("sessions", "séances"))
    });
    lab.spawn("run --config rig.toml");
    assert_eq!(lab.tactus("start").ok()["bundle_hash"], clean["hash"]);
    lab.wait_for_tick(3);
    let outcome = lab.tactus("stop").ok()["last_episode"].clone();
    lab.shut_down();
    lab.assert_replays(&outcome);
}

#[test]
fn replay_names_a_wrong_bundle_and_a_wrong_file() {
    let lab = Lab::default();
    lab.tactus("eval --max-steps 5 --record out").ok();
    lab.write_bundle(replace("execute = 4", "execute = 5"));

    lab.tactus("replay out/episode-000001.mcap --bundle bundle")
        .refused(&["hash", "--bundle"]);
    lab.tactus("replay bundle/policy.toml")
        .refused(&["policy.toml", ".mcap"]);
}
