//! The simulator, the scenarios and fuzz targets that run on it, and checks of the manual and of the source layout.

pub mod allocator;
pub mod fuzz;
mod layers;
pub mod manual;
pub mod scenarios;
pub mod sim;
