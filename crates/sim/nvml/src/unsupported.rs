//! What monitoring tools ask for and a simulated device does not have.

entries! {
    [
        nvmlDeviceGetBAR1MemoryInfo,
        nvmlDeviceGetClockInfo,
        nvmlDeviceGetCurrPcieLinkGeneration,
        nvmlDeviceGetCurrPcieLinkWidth,
        nvmlDeviceGetDecoderUtilization,
        nvmlDeviceGetDisplayActive,
        nvmlDeviceGetDisplayMode,
        nvmlDeviceGetDriverModel,
        nvmlDeviceGetDriverModel_v2,
        nvmlDeviceGetEncoderUtilization,
        nvmlDeviceGetEnforcedPowerLimit,
        nvmlDeviceGetFanSpeed,
        nvmlDeviceGetFanSpeed_v2,
        nvmlDeviceGetFieldValues,
        nvmlDeviceGetMaxClockInfo,
        nvmlDeviceGetMaxMigDeviceCount,
        nvmlDeviceGetMemoryLimits_v1,
        nvmlDeviceGetMigMode,
        nvmlDeviceGetNvLinkState,
        nvmlDeviceGetPcieThroughput,
        nvmlDeviceGetPerformanceState,
        nvmlDeviceGetPowerManagementLimit,
        nvmlDeviceGetPowerUsage,
        nvmlDeviceGetProcessUtilization,
        nvmlDeviceGetProcessesUtilizationInfo,
        nvmlDeviceGetSerial,
        nvmlDeviceGetTemperature,
        nvmlDeviceGetTemperatureV,
        nvmlDeviceGetTotalEccErrors,
        nvmlDeviceGetUtilizationRates,
        nvmlDeviceSetMemoryLimits_v1
    ] fn() {
        Err(crate::Error::NotSupported)
    }
}
