//! Carries out the plans of `cuota-policy` over a driver.
