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
closer:
  source: JungHunOh/CLOSER_ECCV2024@d6ef526
  initial: {rows: 0.0694}
  found:
    gradient of rows: [0.32647, -0.316043, 0.94825, 0.820653]
    gradient of stem: [-0.236162, -0.0894076, 0.258505, -0.147833]
    loss: [6.91902]
comp:
  source: Zoilsen/Comp-FSCIL@95a4417
  initial: {rows: 0.0716, primitives: 0.018}
  found:
    gradient of primitives: [0.0340359, 0.0987217, -0.00420377, -0.0297532]
    gradient of rows: [0.243659, 0.0172679, 0.0128163, -0.455046]
    gradient of stem: [0.419522, -2.51961, 0.993288, -0.815504]
    loss: [6.61253]
    scores: [0.295649, -0.160928, 0.155869, 0.212399]
comp with distances:
  source: Zoilsen/Comp-FSCIL@95a4417
  initial: {rows: 0.0716, primitives: 0.018}
  found:
    gradient of primitives: [0.0408816, 0.0949559, 0.00100862, -0.02287]
    gradient of rows: [0.0758196, -0.116235, -0.000531753, -0.194772]
    gradient of stem: [0.250273, -0.814591, 0.117049, -0.118624]
    loss: [5.04248]
    scores: [2.5157, 0.390007, 1.03353, 2.49263]
adbs:
  source: Yongzhang-Tan/ADBS@a09f41e
  initial: {rows: 0.0722, factors: 1.0}
  found:
    gradient of factors: [-3.13284, 0.560559, 0.740249, -0.804919]
    gradient of rows: [0.0890877, -0.222221, 0.325093, 0.391502]
    gradient of stem: [0.25394, -0.392279, 0.042453, -0.401619]
    loss: [4.60446]
    scores: [0.658132, 0.281988, 0.43871, 0.666021]
pfr:
  source: zichengpan/PFR@637455b
  initial: {rows: 0.0721}
  found:
    gradient of stem: [0.125763, -0.302956, 0.015869, -0.25134]
    loss: [3.94948]
pfr with bands alone:
  source: zichengpan/PFR@637455b
  initial: {rows: 0.0721}
  found:
    gradient of stem: [-0.000519019, -0.000128771, -0.000365163, 0.000104165]
    loss: [2.1967]
wang2024:
  source: xwangrs/Approximation_FSCIL-ECCV2024@668fcab
  initial: {rows: 0.0722}
  found:
    gradient of gain: [0.00493279, -0.0265338, 0.000572715, -0.0804796]
    gradient of rows: [0.254481, -0.0470199, 0.204058, -0.424936]
    gradient of stem: [1.22772, -1.2111, 1.98901, -0.962825]
    loss: [3.6285]
    scores: [0.361274, 0.168274, 0.15498, 0.482657]
cfscil:
  source: IBM/constrained-FSCIL@cff95a7
  initial: {projection: 0.0417, ResNet-12's first kernel: 0.0577, ResNet-12's last kernel: 0.0186, ResNet-12's gains and biases: 0.707}
  found:
    gradient of projection: [-5.2685e-05, -1.08265e-05, -0.000221224, 0.00028069]
    gradient of stem: [-0.00251293, -0.00108154, 0.000280999, 0.00061555]
    loss: [0.694589]
    scores: [0.343839, -0.0344175, 0.134583, 0.084725]
lucir:
  source: hshustc/CVPR19_Incremental_Learning@e5a90ae
  initial: {}
  found:
    gradient of rows: [-0.152238, 0.0697186, 0.0388834, -0.130909]
    gradient of stem: [0.235518, -0.184214, -0.643942, 0.394791]
    loss: [4.43963]
icarl:
  source: G-U-N/PyCIL@87cc411
  initial: {}
  found:
    gradient of rows: [-0.115597, -0.508284, 0.20633, 0.15347]
    gradient of stem: [-0.110107, 0.434387, 0.18839, 0.200583]
    herding: [-30.0107, -3.00262, 10.2608, 17.63]
    loss: [3.77841]
bidist:
  source: LinglanZhao/BiDistFSCIL@fe6e5ae
  initial: {rows: 0.181, gate: 0.164, trust: 0.348}
  found:
    gradient of gate: [0.649797, 0.11326, -0.185483, -0.750517]
    gradient of last stage: [0.587205, 0.425795, 1.1736, 2.2779]
    gradient of rows: [40.5155, 17.8859, 3.34385, -11.9682]
    gradient of trust: [-0.07484, 0.0613241, -0.0777257, 0.066202]
    loss: [147.796]
ranpac:
  source: RanPAC/RanPAC@012927f
  initial: {}
  found:
    scores: [0.29105, -0.38946, 0.396663, 0.163683]
fecam:
  source: dipamgoswami/FeCAM@d2479b7
  initial: {}
  found:
    scores: [0.0339491, -0.189119, -0.0762568, -0.206602]
ranpac with adapters:
  source: dipamgoswami/FSCIL-Calibration@fc4c232
  initial: {down: 0.0702, rows: 0.0725, factor: 1.0, up: 0.0}
  found:
    gradient of factor: [-0.0383773]
    gradient of rows: [0.00400654, 0.0109701, 0.00174555, 0.00333805]
    gradient of stem: [8.12292e-05, -6.7138e-05, 0.000466425, -0.000692559]
    gradient of up: [5.0511e-05, -0.000219115, -0.000118487, 0.000205071]
    loss: [1.75141]
ranpac with calibration:
  source: dipamgoswami/FSCIL-Calibration@fc4c232
  initial: {}
  found:
    scores: [0.00251844, -0.0788494, 0.139345, 0.0865947]
fecam with calibration:
  source: dipamgoswami/FSCIL-Calibration@fc4c232
  initial: {}
  found:
    scores: [-0.0489262, -0.330909, -0.113011, -0.374974]
ncfscil as on CIFAR-100:
  source: NeuralCollapseApplications/FSCIL@37a5475
  initial: {hidden: 0.0511, shortcut: 0.0723}
  found:
    angles: [-0.113953, 0.060641, -0.0417861, -0.0251827]
    gradient of hidden: [0.026782, -0.00181048, 0.0190173, 0.0258924]
    gradient of stem: [-0.131473, -0.0999741, 0.0752506, 0.16447]
    loss: [9.98401]
    scores: [0.147191, 0.0258664, 0.0414407, 0.129282]
ncfscil:
  source: NeuralCollapseApplications/FSCIL@37a5475
  initial: {hidden: 0.051, shortcut: 0.0723}
  found:
    angles: [-0.113953, 0.060641, -0.0417862, -0.0251827]
    gradient of hidden: [0.013769, -0.00130513, 0.00934225, 0.0141097]
    gradient of stem: [-0.0820757, -0.054796, 0.0427625, 0.108774]
    loss: [4.99609]
    scores: [0.243658, 0.0626332, 0.199587, 0.196844]
asp:
  source: DawnLIU35/FSCIL-ASP@024d9b9
  initial: {fixed: 0.0, rows: 0.0751, mean: 0.0359, deviation: 0.0511, factor: 1.0}
  found:
    features: [0.231176, 1.18743, -0.0934702, -0.69549]
    gradient of deviation: [-0.00396468, 0.00556924, -0.00443091, 0.00555275]
    gradient of fixed: [0.00130056, -0.00758367, -0.00053917, -0.0268621]
    gradient of mean: [0.00500627, 0.00374084, 0.00367204, -0.00136183]
    gradient of rows: [0.00317094, 0.0135485, -0.00355747, -0.000898111]
    loss: [10.9223]
orco in a session:
  source: noorahmedds/OrCo@eda6191
  initial: {projector: 0.0128}
  found:
    gradient of projector: [0.019197, 0.0167855, -0.0262607, 0.0557689]
    loss: [9.81681]
orco in pretraining:
  source: noorahmedds/OrCo@eda6191
  initial: {projector: 0.0128}
  found:
    gradient of projector: [8.61194e-05, 0.000352451, 2.08055e-05, -9.38547e-05]
    gradient of stem: [-0.000334082, 0.00548541, -0.000388182, 0.000809655]
    loss: [2.21387]
orco:
  source: noorahmedds/OrCo@eda6191
  initial: {projector: 0.0128}
  found:
    gradient of projector: [0.00103712, 0.00239979, 0.00244356, -0.00447608]
    gradient of stem: [0.000448556, 0.00577516, 0.00357681, 0.00292938]
    loss: [7.54764]
