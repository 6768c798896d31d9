//! Modbus RTU on the tool port, in the dialect of either controller generation.
//!
//! It has a connection of its own. The controller answers a Modbus command only when the device
//! has, and pass-through must not queue behind that.

use std::net::SocketAddrV4;

use serde::Deserialize;
use serde_json::json;

use super::GripperSettings;
use super::client::{self, Client};
use super::commands::{Request, request};
use super::handshake::{self, Generation};
use crate::arm::DeviceError;

pub struct Modbus {
    client: Client,
    generation: Generation,
    device: u8,
}

impl Modbus {
    pub fn dial(address: SocketAddrV4, settings: &GripperSettings) -> Result<Self, DeviceError> {
        let mut client = Client::dial(address)?;
        let generation = handshake::identify(&mut client)?.generation;

        let baud = settings.baud;
        client.order(&match generation {
            // The time-out counts 100 ms.
            Generation::Third => request(
                "set_modbus_mode",
                format!(r#""port":1,"baudrate":{baud},"timeout":2"#),
            ),
            Generation::Fourth => request(
                "set_tool_rs485_mode",
                format!(r#""mode":0,"baudrate":{baud}"#),
            ),
        })?;
        Ok(Self {
            client,
            generation,
            device: settings.device,
        })
    }

    /// `volts` is 12 or 24.
    pub fn switch_supply(&mut self, volts: u8) -> Result<(), DeviceError> {
        let kind = if volts == 24 { 3 } else { 2 };
        let fields = format!(r#""voltage_type":{kind}"#);
        self.client.order(&request("set_tool_voltage", fields))
    }

    /// Reads two registers, high word first.
    pub fn read_long(&mut self, address: u16) -> Result<i32, DeviceError> {
        let device = self.device;
        let reply = self.client.ask(&match self.generation {
            // This command reads no fewer than three.
            Generation::Third => request(
                "read_multiple_holding_registers",
                format!(r#""port":1,"address":{address},"num":3,"device":{device}"#),
            ),
            Generation::Fourth => request(
                "read_modbus_rtu_holding_registers",
                format!(r#""address":{address},"device":{device},"num":2,"type":1"#),
            ),
        })?;

        // Bytes and words may come signed, so only their low bits count.
        let data = Vec::<i32>::deserialize(&reply["data"]).unwrap_or_default();
        match (self.generation, data.as_slice()) {
            (Generation::Third, &[a, b, c, d, _, _]) => {
                Ok(i32::from_be_bytes([a, b, c, d].map(|byte| byte as u8)))
            }
            (Generation::Fourth, &[high, low]) => Ok(high << 16 | low & 0xFFFF),
            _ => Err(self.failure("read", address)),
        }
    }

    pub fn write_word(&mut self, address: u16, value: u16) -> Result<(), DeviceError> {
        let device = self.device;
        let command = match self.generation {
            Generation::Third => request(
                "write_single_register",
                format!(r#""port":1,"address":{address},"data":{value},"device":{device}"#),
            ),
            Generation::Fourth => self.words(address, &[value]),
        };
        self.write(address, &command)
    }

    /// Writes two registers, high word first.
    pub fn write_long(&mut self, address: u16, value: i32) -> Result<(), DeviceError> {
        let (device, bytes) = (self.device, json!(value.to_be_bytes()));
        let command = match self.generation {
            Generation::Third => request(
                "write_registers",
                format!(r#""port":1,"address":{address},"num":2,"data":{bytes},"device":{device}"#),
            ),
            Generation::Fourth => self.words(address, &[(value >> 16) as u16, value as u16]),
        };
        self.write(address, &command)
    }

    /// Generation 4's one command for writing.
    fn words(&self, address: u16, words: &[u16]) -> Request {
        let (device, words) = (self.device, json!(words));
        request(
            "write_modbus_rtu_registers",
            format!(r#""address":{address},"device":{device},"type":1,"data":{words}"#),
        )
    }

    fn write(&mut self, address: u16, command: &Request) -> Result<(), DeviceError> {
        if client::is_success(&self.client.ask(command)?) {
            Ok(())
        } else {
            Err(self.failure("write", address))
        }
    }

    fn failure(&self, verb: &str, address: u16) -> DeviceError {
        DeviceError::new(format!(
            "cannot {verb} register {address:#06x} of Modbus device {}; check its cable and supply \
             (`gripper.tool_voltage_v`), `gripper.device`, `gripper.baud` and the register map",
            self.device
        ))
    }
}
