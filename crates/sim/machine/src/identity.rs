//! What a simulated device is called. CUDA and NVML must agree on it.

pub const NAME: &str = "Simulated GPU";
pub const COMPUTE_CAPABILITY: (i32, i32) = (8, 0);

pub fn uuid(device: usize) -> [u8; 16] {
    let mut bytes = 0xa051_c0da_0000_4000_8000_0000_0000_0000_u128.to_be_bytes();
    bytes[0] += device as u8;
    bytes
}

pub fn uuid_text(device: usize) -> String {
    let mut text = format!("{:032x}", u128::from_be_bytes(uuid(device)));
    for position in [20, 16, 12, 8] {
        text.insert(position, '-');
    }
    format!("GPU-{text}")
}

pub fn pci_bus(device: usize) -> u32 {
    device as u32 + 1
}

pub fn pci_bus_id(device: usize) -> String {
    format!("0000:{:02X}:00.0", pci_bus(device))
}

/// Whether `text`, as `[domain:]bus:device[.function]`, is this device's address.
pub fn is_at_pci_bus_id(device: usize, text: &str) -> bool {
    let address = text.strip_suffix(".0").unwrap_or(text);
    let numbers: Result<Vec<_>, _> = address
        .split(':')
        .map(|part| u32::from_str_radix(part, 16))
        .collect();
    matches!(numbers.as_deref(), Ok([0, bus, 0] | [bus, 0]) if *bus == pci_bus(device))
}
