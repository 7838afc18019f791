//! Takes the fields out of a message, checking each: a short message is an error and never a panic.

use bytes::{Buf, Bytes};
use lakewire_values::{Error, Result, bail, error};

pub struct Reader(Bytes);

impl Reader {
    pub fn new(body: Bytes) -> Self {
        Self(body)
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.0.try_get_u8().map_err(|_| too_short())
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.0.try_get_u16().map_err(|_| too_short())
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.0.try_get_u32().map_err(|_| too_short())
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.0.try_get_i32().map_err(|_| too_short())
    }

    /// A string that ends in a zero byte. Bad UTF-8 is refused, since repairing it would alter the client's data.
    pub fn string(&mut self) -> Result<String> {
        let Some(length) = self.0.iter().position(|&byte| byte == 0) else {
            bail!(ProtocolViolation, "invalid string in message");
        };
        let bytes = self.0.split_to(length);
        self.0.advance(1);
        str::from_utf8(&bytes).map(str::to_owned).map_err(|cause| {
            let byte = bytes[cause.valid_up_to()];
            error!(CharacterNotInRepertoire, "invalid byte sequence for encoding \"UTF8\": {byte:#04x}")
        })
    }

    /// Bytes that follow their length, which is -1 for NULL.
    pub fn nullable_bytes(&mut self) -> Result<Option<Bytes>> {
        match self.i32()? {
            -1 => Ok(None),
            length => match usize::try_from(length) {
                Ok(length) if length <= self.0.len() => Ok(Some(self.0.split_to(length))),
                _ => Err(too_short()),
            },
        }
    }

    /// Items that follow their count.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }

    pub fn rest(&mut self) -> Bytes {
        std::mem::take(&mut self.0)
    }

    /// Checks that nothing is left over.
    pub fn finish(self) -> Result<()> {
        if !self.0.is_empty() {
            bail!(ProtocolViolation, "invalid message format");
        }
        Ok(())
    }
}

fn too_short() -> Error {
    error!(ProtocolViolation, "insufficient data left in message")
}
