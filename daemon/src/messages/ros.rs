//! ROS 2 messages in CDR, each with the `ros2msg` definition that lets other tools read it.

use anyhow::{Result, bail};
use byteorder::{BigEndian, LittleEndian};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tactus_drivers::clock::Stamp;

const CDR_LITTLE_ENDIAN: [u8; 4] = [0, 1, 0, 0];
const NANOS_PER_SECOND: i64 = 1_000_000_000;

const TIME: (&str, &str) = ("builtin_interfaces/Time", "int32 sec\nuint32 nanosec");
const DURATION: (&str, &str) = ("builtin_interfaces/Duration", TIME.1);
const HEADER: (&str, &str) = (
    "std_msgs/Header",
    "builtin_interfaces/Time stamp\nstring frame_id",
);

pub trait Message: Serialize + DeserializeOwned {
    const NAME: &str;
    const FIELDS: &str;
    /// The name and fields of each type that this one holds.
    const USES: &[(&str, &str)] = &[HEADER, TIME];

    fn schema() -> String {
        let separator = "=".repeat(80);
        Self::USES
            .iter()
            .fold(Self::FIELDS.into(), |text, (name, fields)| {
                format!("{text}\n{separator}\nMSG: {name}\n{fields}")
            })
    }

    fn to_cdr(&self) -> Vec<u8> {
        let mut bytes = CDR_LITTLE_ENDIAN.to_vec();
        cdr_encoding::to_writer::<_, LittleEndian, _>(&mut bytes, self)
            .expect("CDR can hold every field of these messages");
        bytes
    }

    fn from_cdr(bytes: &[u8]) -> Result<Self> {
        let (message, _) = match bytes {
            [0, 0, _, _, body @ ..] => cdr_encoding::from_bytes::<_, BigEndian>(body)?,
            [0, 1, _, _, body @ ..] => cdr_encoding::from_bytes::<_, LittleEndian>(body)?,
            _ => bail!("this is not a {} in CDR", Self::NAME),
        };
        Ok(message)
    }
}

/// A time or a duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Time {
    sec: i32,
    nanosec: u32,
}

impl Time {
    pub fn from_nanos(nanos: i64) -> Self {
        Self {
            sec: nanos.div_euclid(NANOS_PER_SECOND) as i32,
            nanosec: nanos.rem_euclid(NANOS_PER_SECOND) as u32,
        }
    }

    pub fn nanos(self) -> i64 {
        i64::from(self.sec) * NANOS_PER_SECOND + i64::from(self.nanosec)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub stamp: Time,
    pub frame_id: String,
}

impl Header {
    pub fn new(stamp: Stamp, frame_id: &str) -> Self {
        Self {
            stamp: Time::from_nanos(stamp.0),
            frame_id: frame_id.into(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JointState {
    pub header: Header,
    pub name: Vec<String>,
    pub position: Vec<f64>,
    pub velocity: Vec<f64>,
    pub effort: Vec<f64>,
}

impl JointState {
    pub fn new(stamp: Stamp, names: &[String], position: &[f64]) -> Self {
        Self {
            header: Header::new(stamp, ""),
            name: names.to_vec(),
            position: position.to_vec(),
            ..Self::default()
        }
    }

    /// The position of each of these joints that the message has, with its place in `names`.
    pub fn positions_of(&self, names: &[String]) -> impl Iterator<Item = (usize, f64)> {
        (self.name.iter().zip(&self.position)).filter_map(|(name, &position)| {
            Some((names.iter().position(|known| known == name)?, position))
        })
    }
}

impl Message for JointState {
    const NAME: &str = "sensor_msgs/msg/JointState";
    const FIELDS: &str = "std_msgs/Header header\nstring[] name\nfloat64[] position\n\
        float64[] velocity\nfloat64[] effort";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JointTrajectoryPoint {
    pub positions: Vec<f64>,
    pub velocities: Vec<f64>,
    pub accelerations: Vec<f64>,
    pub effort: Vec<f64>,
    pub time_from_start: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JointTrajectory {
    pub header: Header,
    pub joint_names: Vec<String>,
    pub points: Vec<JointTrajectoryPoint>,
}

impl JointTrajectory {
    /// The actions of successive ticks from `start` on. Each is due at the end of its tick.
    pub fn new(start: Stamp, period: f64, names: &[String], actions: &[Vec<f64>]) -> Self {
        let points = (actions.iter().zip(1..)).map(|(action, ticks)| JointTrajectoryPoint {
            positions: action.clone(),
            time_from_start: Time::from_nanos(Stamp(0).plus(f64::from(ticks) * period).0),
            ..JointTrajectoryPoint::default()
        });

        Self {
            header: Header::new(start, ""),
            joint_names: names.to_vec(),
            points: points.collect(),
        }
    }

    pub fn due(&self, point: &JointTrajectoryPoint) -> Stamp {
        Stamp(self.header.stamp.nanos() + point.time_from_start.nanos())
    }

    pub fn into_actions(self) -> Vec<Vec<f64>> {
        self.points
            .into_iter()
            .map(|point| point.positions)
            .collect()
    }
}

impl Message for JointTrajectory {
    const NAME: &str = "trajectory_msgs/msg/JointTrajectory";
    const FIELDS: &str = "std_msgs/Header header\nstring[] joint_names\n\
        trajectory_msgs/JointTrajectoryPoint[] points";
    const USES: &[(&str, &str)] = &[
        HEADER,
        TIME,
        (
            "trajectory_msgs/JointTrajectoryPoint",
            "float64[] positions\nfloat64[] velocities\nfloat64[] accelerations\n\
             float64[] effort\nbuiltin_interfaces/Duration time_from_start",
        ),
        DURATION,
    ];
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    pub header: Header,
    pub height: u32,
    pub width: u32,
    pub encoding: String,
    pub is_bigendian: u8,
    pub step: u32,
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
}

impl Image {
    /// An image with no padding between its rows.
    pub fn packed(
        header: Header,
        [width, height]: [u32; 2],
        encoding: &str,
        data: Vec<u8>,
    ) -> Self {
        Self {
            header,
            height,
            width,
            encoding: encoding.into(),
            is_bigendian: 0,
            step: data.len() as u32 / height.max(1),
            data,
        }
    }
}

impl Message for Image {
    const NAME: &str = "sensor_msgs/msg/Image";
    const FIELDS: &str = "std_msgs/Header header\nuint32 height\nuint32 width\nstring encoding\n\
        uint8 is_bigendian\nuint32 step\nuint8[] data";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompressedImage {
    pub header: Header,
    pub format: String,
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
}

impl Message for CompressedImage {
    const NAME: &str = "sensor_msgs/msg/CompressedImage";
    const FIELDS: &str = "std_msgs/Header header\nstring format\nuint8[] data";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Text {
    pub data: String,
}

impl Message for Text {
    const NAME: &str = "std_msgs/msg/String";
    const FIELDS: &str = "string data";
    const USES: &[(&str, &str)] = &[];
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TransformStamped {
    pub header: Header,
    pub child_frame_id: String,
    pub translation: [f64; 3],
    /// x, y, z and w.
    pub rotation: [f64; 4],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transforms {
    pub transforms: Vec<TransformStamped>,
}

impl Message for Transforms {
    const NAME: &str = "tf2_msgs/msg/TFMessage";
    const FIELDS: &str = "geometry_msgs/TransformStamped[] transforms";
    const USES: &[(&str, &str)] = &[
        HEADER,
        TIME,
        (
            "geometry_msgs/TransformStamped",
            "std_msgs/Header header\nstring child_frame_id\ngeometry_msgs/Transform transform",
        ),
        (
            "geometry_msgs/Transform",
            "geometry_msgs/Vector3 translation\ngeometry_msgs/Quaternion rotation",
        ),
        ("geometry_msgs/Vector3", "float64 x\nfloat64 y\nfloat64 z"),
        (
            "geometry_msgs/Quaternion",
            "float64 x\nfloat64 y\nfloat64 z\nfloat64 w",
        ),
    ];
}

/// Closes a tick in a recording: its flags, its timing and the features that it computed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tick {
    pub header: Header,
    pub tick: u32,
    pub plan_late_by: u32,
    pub limited: bool,
    pub command_dropped: bool,
    pub reused_frames: Vec<bool>,
    pub lateness_ms: f32,
    pub tick_ms: f32,
    pub features: Vec<f32>,
}

impl Message for Tick {
    const NAME: &str = "tactus_msgs/msg/Tick";
    const FIELDS: &str = "std_msgs/Header header\nuint32 tick\nuint32 plan_late_by\nbool limited\n\
        bool command_dropped\nbool[] reused_frames\nfloat32 lateness_ms\nfloat32 tick_ms\nfloat32[] features";
}

/// A whole chunk, recorded on the tick at which it arrived.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub header: Header,
    pub planned_at_tick: u32,
    pub plan_ms: f32,
    pub joint_names: Vec<String>,
    /// One action after another.
    pub actions: Vec<f64>,
}

impl Message for Plan {
    const NAME: &str = "tactus_msgs/msg/Plan";
    const FIELDS: &str = "std_msgs/Header header\nuint32 planned_at_tick\nfloat32 plan_ms\n\
        string[] joint_names\nfloat64[] actions";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Memory {
    pub header: Header,
    pub values: Vec<f32>,
}

impl Message for Memory {
    const NAME: &str = "tactus_msgs/msg/Memory";
    const FIELDS: &str = "std_msgs/Header header\nfloat32[] values";
}
