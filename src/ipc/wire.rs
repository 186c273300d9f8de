//! Tokens, and the messages between an importer and an exporter. The version is part of the magic.
//!
//! The importer sends the export's number. The exporter answers with an `Offer` and, for a movable
//! block, one message for each page, holding its size and its descriptor. It hangs up to say no.

use cuota_driver::abi::IpcHandle;
use cuota_policy::{Bytes, DeviceId};
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

const MAGIC: &[u8; 16] = b"cuota ipc v1\0\0\0\0";

/// The random name of an exporter's socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(pub [u8; 16]);

impl Address {
    /// In the abstract namespace, so that nothing is left behind by a kill.
    pub fn socket_name(self) -> io::Result<SocketAddrUnix> {
        let name = format!("cuota-ipc-{:032x}", u128::from_le_bytes(self.0));
        Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
    }
}

#[derive(Clone, Copy)]
pub struct Token {
    pub address: Address,
    pub number: u64,
}

impl Token {
    pub fn handle(self) -> IpcHandle {
        let mut handle = [0; 64];
        let fields = [&MAGIC[..], &self.address.0, &self.number.to_le_bytes()].concat();
        handle[..fields.len()].copy_from_slice(&fields);
        IpcHandle(handle)
    }

    /// `None` for a handle of the driver's.
    pub fn read(handle: &IpcHandle) -> Option<Self> {
        let (address, rest) = handle.0.strip_prefix(MAGIC)?.split_first_chunk()?;
        Some(Self {
            address: Address(*address),
            number: u64::from_le_bytes(*rest.first_chunk()?),
        })
    }
}

pub struct Offer {
    pub offset: Bytes,
    pub size: Bytes,
    /// Zero for a native block, which has `handle` instead.
    pub pages: u64,
    pub device: DeviceId,
    pub handle: IpcHandle,
}

impl Offer {
    pub fn send(&self, socket: &OwnedFd) -> io::Result<()> {
        let numbers = [self.offset.0, self.size.0, self.pages].map(u64::to_le_bytes);
        send(
            socket,
            &[numbers.as_flattened(), &self.device.0, &self.handle.0].concat(),
            None,
        )
    }

    pub fn receive(socket: &OwnedFd) -> io::Result<Self> {
        let (message, _) = receive::<104>(socket)?;
        let number = |index: usize| u64::from_le_bytes(message.as_chunks().0[index]);
        Ok(Self {
            offset: Bytes(number(0)),
            size: Bytes(number(1)),
            pages: number(2),
            device: DeviceId(std::array::from_fn(|index| message[24 + index])),
            handle: IpcHandle(std::array::from_fn(|index| message[40 + index])),
        })
    }
}

pub fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?)
}

pub fn set_timeout(socket: &OwnedFd, timeout: Duration) -> io::Result<()> {
    set_socket_timeout(socket, Timeout::Recv, Some(timeout))?;
    Ok(set_socket_timeout(socket, Timeout::Send, Some(timeout))?)
}

/// Memory is shared with the same user only.
pub fn check_peer(socket: &OwnedFd) -> io::Result<()> {
    match socket_peercred(socket)?.uid == rustix::process::geteuid() {
        true => Ok(()),
        false => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

pub fn send(socket: &OwnedFd, message: &[u8], descriptor: Option<BorrowedFd>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        ancillary.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    rustix::io::retry_on_intr(|| {
        net::sendmsg(
            socket,
            &[IoSlice::new(message)],
            &mut ancillary,
            SendFlags::NOSIGNAL,
        )
    })?;
    Ok(())
}

pub fn receive<const N: usize>(socket: &OwnedFd) -> io::Result<([u8; N], Option<OwnedFd>)> {
    let (mut message, mut space) = (
        [0; N],
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
    );
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut message)],
            &mut ancillary,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    let descriptor = ancillary.drain().find_map(|item| match item {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    match received.bytes == N {
        true => Ok((message, descriptor)),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
