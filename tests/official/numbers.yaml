# What the authors' own code gave for each case of cases.py, on the same weights and inputs.
# `initial` is the root mean square of freshly made weights. `found` has summaries (see fixtures.py).
# No number here comes from fscil-ray, so never update one to make a test pass.
cosine:
  source: icoz69/CEC-CVPR2021@3a5d335
  initial: {rows: 0.0705, ResNet-20's first kernel: 0.119, ResNet-20's last kernel: 0.0587, ResNet-20's gains and biases: 0.707,
    ResNet-18's first kernel: 0.025, ResNet-18's last kernel: 0.0208, ResNet-18's gains and biases: 0.707}
  found:
    gradient of rows: [0.156787, -0.302907, 0.481863, 0.39766]
    gradient of stem: [0.179886, -0.43274, 0.0228276, -0.3591]
    loss: [4.70067]
    scores: [0.366598, 0.180814, 0.166626, 0.493043]
teen:
  source: wangkiw/TEEN@2ba5165
  initial: {rows: 0.0694}
  found:
    gradient of rows: [0.389456, -0.669519, 1.17499, 0.684092]
    gradient of stem: [0.382748, -1.02461, 0.114761, -0.709229]
    loss: [8.7092]
    scores: [0.38839, 0.212146, 0.22921, 0.516225]
savc:
  source: zysong0113/SAVC@1543c9c
  initial: {rows: 0.0716, projector: 0.0725}
  found:
    gradient of projector: [0.367506, -0.223439, -0.263027, -0.100881]
    gradient of rows: [0.0287025, -0.332933, 0.0672831, -0.169017]
    gradient of stem: [0.212548, 0.443709, -0.118929, 0.538292]
    loss: [8.88257]
    scores: [0.305441, 0.231343, 0.171586, 0.468456]
fact:
  source: zhoudw-zdw/CVPR22-Fact@825933b
  initial: {rows: 0.125}
  found:
    gradient of rows: [0.0629662, -0.0293773, -0.122778, -0.00056043]
    gradient of stem: [-0.159518, -0.117118, 0.363603, -0.465696]
    loss: [5.67554]
cec:
  source: icoz69/CEC-CVPR2021@3a5d335
  initial: {query: 0.128, out: 0.125, bias: 0.0741}
  found:
    gradient of gain: [0.00566663, -0.00154672, 0.00123238, 0.00465559]
    gradient of key: [-0.000106241, 2.42254e-05, -8.86486e-05, -3.09803e-06]
    gradient of stem: [0.0165911, 0.0629623, 0.00636965, 0.0354563]
    loss: [2.0678]
    scores: [0.293065, 0.0841983, 0.168849, 0.468579]
limit:
  source: zhoudw-zdw/TPAMI-Limit@f62a799
  initial: {query: 0.128, out: 0.125, bias: 0.0643}
  found:
    gradient of gain: [0.0732194, 0.0258134, -0.24447, -0.441816]
    gradient of key: [-0.0475163, 0.116335, 0.232085, 0.078645]
    gradient of rows: [-0.011285, 0.0778619, -0.056618, -0.0291293]
    gradient of stem: [-0.00387049, -0.10196, 0.042316, 0.0760359]
    loss: [5.26541]
    scores: [0.293065, 0.0841983, 0.168849, 0.468579]
limit with products:
  source: zhoudw-zdw/TPAMI-Limit@f62a799
  initial: {query: 0.128, out: 0.125, bias: 0.0643}
  found:
    gradient of gain: [-0.0399671, 0.0315511, -0.307875, -0.563653]
    gradient of key: [-0.051745, 0.122596, 0.24603, 0.0817809]
    gradient of rows: [-0.00719499, 0.0783447, -0.0598826, -0.0304449]
    gradient of stem: [0.00306767, -0.115508, 0.0314819, 0.062602]
    loss: [5.47633]
