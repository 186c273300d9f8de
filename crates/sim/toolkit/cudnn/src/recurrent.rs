//! Where the weights of a recurrent network lie in the one buffer that holds them all.

use crate::prelude::*;
use crate::tensor::{TENSORS, Tensor};

#[derive(Clone, Copy, Default)]
struct Network {
    gates: i32,
    directions: i32,
    data_type: u32,
    input: i32,
    hidden: i32,
    /// What a cell puts out, which is less than `hidden` if it has a projection.
    output: i32,
    layers: i32,
}

static NETWORKS: Objects<Network> = Objects::empty();

/// A matrix or a bias, by the `pseudoLayer` and `linLayerID` of `cudnnGetRNNWeightParams`.
struct Weights {
    layer: i32,
    id: i32,
    is_bias: bool,
    rows: i32,
    columns: i32,
}

impl Network {
    /// The matrices of every layer, then the biases.
    fn weights(self) -> Vec<Weights> {
        let (mut matrices, mut biases) = (Vec::new(), Vec::new());
        for layer in 0..self.layers * self.directions {
            let input = if layer < self.directions {
                self.input
            } else {
                self.output * self.directions
            };
            for id in 0..2 * self.gates {
                let columns = if id < self.gates { input } else { self.output };
                matrices.push(Weights {
                    layer,
                    id,
                    is_bias: false,
                    rows: self.hidden,
                    columns,
                });
                biases.push(Weights {
                    layer,
                    id,
                    is_bias: true,
                    rows: self.hidden,
                    columns: 1,
                });
            }
            if self.output < self.hidden {
                let (rows, columns) = (self.output, self.hidden);
                matrices.push(Weights {
                    layer,
                    id: 2 * self.gates,
                    is_bias: false,
                    rows,
                    columns,
                });
            }
        }
        matrices.extend(biases);
        matrices
    }

    fn size_of(self, weights: &Weights) -> usize {
        // By `cudnnDataType_t`: float, double, and the two types of 16 bits.
        let element = match self.data_type {
            0 => 4,
            1 => 8,
            _ => 2,
        };
        weights.rows as usize * weights.columns as usize * element
    }
}

exports! { status:
    [cudnnCreateRNNDescriptor] fn(out: Out<Handle>) {
        out.fill(|| Ok(NETWORKS.add(Network::default())))
    }

    [cudnnDestroyRNNDescriptor] fn(network: Handle) {
        Ok(NETWORKS.remove(network)?)
    }

    [cudnnSetRNNDescriptor_v8] fn(
        network: Handle, _algorithm: u32, cell: u32, _bias: u32, direction: i32, _input_mode: u32, data_type: u32,
        _precision: u32, _math: u32, input: i32, hidden: i32, projection: i32, layers: i32,
    ) {
        // By `cudnnRNNMode_t`: the two plain cells, LSTM and GRU.
        let gates = *[1, 1, 4, 3].get(cell as usize).ok_or(Status::BAD_PARAM)?;
        ensure(input > 0 && hidden > 0 && layers > 0 && (0..=1).contains(&direction), Status::BAD_PARAM)?;
        let output = if projection > 0 { projection } else { hidden };
        let described = Network { gates, directions: direction + 1, data_type, input, hidden, output, layers };
        Ok(NETWORKS.with(network, |network| *network = described)?)
    }

    [cudnnGetRNNWeightSpaceSize] fn(_: Handle, network: Handle, out: Out<usize>) {
        let network = NETWORKS.with(network, |network| *network)?;
        out.set(network.weights().iter().map(|weights| network.size_of(weights)).sum())
    }

    [cudnnGetRNNWeightParams] fn(
        _: Handle, network: Handle, layer: i32, _size: usize, buffer: usize, id: i32, matrix: Handle,
        matrix_address: Out<usize>, bias: Handle, bias_address: Out<usize>,
    ) {
        let network = NETWORKS.with(network, |network| *network)?;
        matrix_address.offer(0);
        bias_address.offer(0);
        let mut address = buffer;
        for weights in network.weights() {
            let (tensor, out) = if weights.is_bias { (bias, &bias_address) } else { (matrix, &matrix_address) };
            if (weights.layer, weights.id) == (layer, id) {
                out.offer(address);
                let Weights { rows, columns, .. } = weights;
                let (extents, strides) = (vec![1, rows, columns], vec![rows * columns, columns, 1]);
                // The descriptors are optional.
                _ = TENSORS.with(tensor, |tensor| *tensor = Tensor { data_type: network.data_type, extents, strides });
            }
            address += network.size_of(&weights);
        }
        Ok(())
    }
}
