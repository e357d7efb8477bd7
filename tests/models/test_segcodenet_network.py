import torch
from torch import nn

from browline_models.segcodenet.network import BiLstm, SequenceClassifier


def test_bilstm_matches_torch_on_valid_frames():
    torch.manual_seed(0)
    bilstm, reference = BiLstm(3, 4), nn.LSTM(3, 4, batch_first=True, bidirectional=True)
    reversed_weights = {f"{name}_reverse": tensor for name, tensor in bilstm.backward_lstm.state_dict().items()}
    reference.load_state_dict({**bilstm.forward_lstm.state_dict(), **reversed_weights})
    steps, valid = torch.randn(2, 6, 3), torch.tensor([[0.0, 1, 1, 0, 1, 0], [1, 1, 1, 1, 1, 1]])
    for states, clip, is_valid in zip(bilstm(steps, valid), steps, valid > 0, strict=True):
        torch.testing.assert_close(states[is_valid], reference(clip[None, is_valid])[0][0])


def test_output_is_invariant_to_padding():
    torch.manual_seed(0)
    classifier = SequenceClassifier({"rgb": 5, "mask": 5}, 3, 8).eval()
    features, valid = torch.randn(1, 4, 5), torch.tensor([[0.0, 0, 1, 1]])
    padded = classifier({"rgb": features, "mask": -features}, valid)
    unpadded = classifier({"rgb": features[:, 2:], "mask": -features[:, 2:]}, valid[:, 2:])
    torch.testing.assert_close(padded.logits, unpadded.logits)
    torch.testing.assert_close(padded.gates, unpadded.gates)


def test_subtract_clip_mean_removes_a_constant_offset_and_ignores_padding():
    torch.manual_seed(0)
    classifier = SequenceClassifier({"rgb": 5}, 3, 8, subtract_clip_mean=True).eval()
    features, valid = torch.randn(1, 4, 5), torch.tensor([[0.0, 1, 1, 1]])
    expected = classifier({"rgb": features[:, 1:]}, valid[:, 1:]).logits
    torch.testing.assert_close(classifier({"rgb": features + 10 * torch.randn(5)}, valid).logits, expected)
    assert not torch.allclose(classifier({"rgb": features[:, 1:].flip(1)}, valid[:, 1:]).logits, expected)


def test_weights_are_uniform_without_attention():
    classifier = SequenceClassifier({"rgb": 5, "mask": 5}, 3, 8, stream_attention=False, frame_attention=False).eval()
    output = classifier({"rgb": torch.randn(1, 4, 5), "mask": torch.randn(1, 4, 5)}, torch.ones(1, 4))
    assert output.gates.tolist() == [[1, 1]]
    assert output.attention.tolist() == [[1, 1, 1, 1]]


def test_the_layers_have_the_papers_sizes():
    with torch.device("meta"):
        classifier = SequenceClassifier({"rgb": 2048, "mask": 2048}, 18)
    assert classifier.projections["mask"][1].weight.shape == (512, 2048)
    assert (classifier.lstm.forward_lstm.input_size, classifier.lstm.forward_lstm.hidden_size) == (1024, 1024)
    assert classifier.classify[1].weight.shape == (18, 1024)
