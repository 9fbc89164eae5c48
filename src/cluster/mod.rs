//! The cluster's metadata: its image, the Raft log that replicates it, the controller that changes it, and the driver
//! that runs those two over the network. Declared in layer order.

pub mod metadata;

pub mod raft;

pub mod controller;

pub mod driver;
