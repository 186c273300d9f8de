//! Libraries that hand physical addresses to other hardware, through no CUDA call that cuota sees.
//! Being loaded shows nothing, since frameworks link them for features that few programs use.

use super::Accounts;
use cuota_config::printable;
use cuota_driver::elf::{self, Object};
use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// What shows that a library is in use.
#[derive(Clone, Copy, PartialEq)]
enum Evidence {
    /// It pins through a kernel driver of its own, so the process has one of `DEVICE_FILES` open.
    DeviceFile,
    /// It has several ways to pin, and needs CUDA for each. So it has looked the driver up.
    DriverLookup,
    /// It pins through NVIDIA's own device files, which every CUDA process has open.
    BeingLoaded,
}

const LIBRARIES: [(&str, Evidence); 9] = [
    ("libibverbs", Evidence::DeviceFile),
    ("libgdrapi", Evidence::DeviceFile),
    ("libuct", Evidence::DeviceFile),
    ("libfabric", Evidence::DeviceFile),
    ("libcufile", Evidence::DriverLookup),
    ("libnvshmem", Evidence::DriverLookup),
    ("libnvcuvid", Evidence::BeingLoaded),
    ("libnvidia-encode", Evidence::BeingLoaded),
    ("libnvidia-opticalflow", Evidence::BeingLoaded),
];

/// The starts of their paths: InfiniBand and EFA, GDRCopy, GPUDirect Storage, Slingshot and Omni-Path.
const DEVICE_FILES: [&str; 5] = [
    "/dev/infiniband/",
    "/dev/gdrdrv",
    "/dev/nvidia-fs",
    "/dev/cxi",
    "/dev/hfi1",
];

/// How old the last look at the open files may be for a figure that is only reported.
const REPORTED_FOR: Duration = Duration::from_secs(1);

/// When the open files were last looked at, and whether one of `DEVICE_FILES` was among them.
#[derive(Default)]
pub struct OpenDevices(Mutex<Option<(Instant, bool)>>);

impl OpenDevices {
    fn any(&self) -> bool {
        let last = *self.0.lock();
        match last {
            Some((at, found)) if at.elapsed() < REPORTED_FOR => found,
            _ => {
                let (at, found) = (Instant::now(), has_device_open());
                *self.0.lock() = Some((at, found));
                found
            }
        }
    }

    /// Makes the next answer a fresh one, as it must be before memory moves.
    pub fn forget(&self) {
        *self.0.lock() = None;
    }
}

/// A process that cannot list its files is taken to have one open.
fn has_device_open() -> bool {
    // `/proc/self` lists nothing once the main thread has ended.
    let Ok(files) = std::fs::read_dir("/proc/thread-self/fd") else {
        return true;
    };
    let mut paths = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
    paths.any(|path| is_pinning_device(&path.to_string_lossy()))
}

fn is_pinning_device(path: &str) -> bool {
    DEVICE_FILES.iter().any(|start| path.starts_with(start))
}

/// Whether the library links the driver or the runtime, and so can use CUDA with no look-up of its own.
fn links_cuda(object: &Object) -> bool {
    object.needs("libcuda")
}

impl Accounts {
    /// The printable name of the first library in use that may pin memory, unless the user calls it unused.
    pub fn pinning_library(&self) -> Option<String> {
        let mut if_device_is_open = None;
        let if_pinning = |object: &Object| {
            let (name, evidence) = LIBRARIES
                .into_iter()
                .find(|(name, _)| object.is_named(name))?;
            let mut unused = self.settings.unused_libraries.iter();
            if unused.any(|name| object.is_named(name)) {
                return None;
            }
            let file = || {
                object
                    .path()
                    .to_string_lossy()
                    .rsplit('/')
                    .next()
                    .map(printable)
            };
            match evidence {
                Evidence::BeingLoaded => file(),
                Evidence::DriverLookup => {
                    (self.coverage.has_looked_up(name) || links_cuda(object)).then(file)?
                }
                Evidence::DeviceFile => {
                    if_device_is_open = if_device_is_open.take().or_else(file);
                    None
                }
            }
        };
        // The walk takes a lock of the loader's, which a forked child would find held for ever.
        let certain = cuota_ledger::without_fork(|| elf::find_map(if_pinning));
        certain.or_else(|| if_device_is_open.filter(|_| self.open_devices.any()))
    }
}

#[test]
fn only_the_device_files_that_can_pin_count() {
    for path in ["/dev/infiniband/uverbs0", "/dev/nvidia-fs3", "/dev/gdrdrv"] {
        assert!(is_pinning_device(path), "{path}");
    }
    for path in ["/dev/nvidia0", "/dev/nvidia-uvm", "/home/dev/gdrdrv"] {
        assert!(!is_pinning_device(path), "{path}");
    }
}
