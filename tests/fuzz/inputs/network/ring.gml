Creator "a text editor"
graph [
  node [ id 0 label "Z&#252;rich" Latitude 0.0 Longitude -0.5 graphics [ id 9 ] ]
  node [ id 1 label "R&amp;D" Latitude 0.0 Longitude 0.5 ]
  node [ id 2 label "New York" ]
  edge [ source 0 target 1 LinkSpeed "2.5" LinkSpeedUnits "G" ]
  edge [ source 1 target 2 LinkLabel "OC-12c" delay "40 ms" ]
  edge [ source 2 target 0 ]
]
